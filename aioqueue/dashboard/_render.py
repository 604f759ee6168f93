"""Templates, and the words and numbers in them."""

from datetime import UTC, datetime
from typing import Any
from urllib.parse import urlencode

import jinja2
import msgspec
from starlette.requests import Request
from starlette.responses import HTMLResponse

from aioqueue._model.diagnosis import span

_NOTICES = {
    "retry": "Sent {} back to the queue.",
    "release": "Released {}.",
    "cancel": "Cancelled {}.",
    "delete": "Deleted {}.",
    "pause": "Paused. Running items will finish.",
    "resume": "Resumed.",
}


def render(request: Request, template: str, status: int = 200, **values: Any) -> HTMLResponse:
    query = dict(request.query_params)
    did, count = query.pop("did", ""), query.pop("count", "")
    notice = None
    if did in _NOTICES and count.isdecimal() and len(count) < 20:
        notice = _NOTICES[did].format(plural(int(count), "item"))
    path = request.scope["path"].removeprefix(request.scope.get("root_path", ""))
    page = path.rpartition("/")[2]
    body = _templates.get_template(f"{template}.html").render(
        values,
        page=template,
        status=status,
        notice=notice,
        live=request.method == "GET" and status in (200, 503),
        now=datetime.now(UTC),
        here=lambda **changes: link(page, **query | changes),
    )
    return HTMLResponse(body, status)


def link(page: str, /, **query: object) -> str:
    """Names travel in the query, where no proxy or browser tidies their slashes and dots."""
    given = urlencode({name: value for name, value in query.items() if value is not None})
    return f"./{page}?{given}" if given else f"./{page}"


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'es' if noun.endswith('s') else 's'}" if count != 1 else f"1 {noun}"


def relative(moment: datetime) -> str:
    seconds = (moment - datetime.now(UTC)).total_seconds()
    if abs(seconds) < 1:
        return "just now"
    return f"in {span(round(seconds))}" if seconds > 0 else f"{span(round(-seconds))} ago"


def indented(text: str) -> str:
    try:
        return msgspec.json.format(text)
    except (ValueError, msgspec.DecodeError, RecursionError):  # it was cut
        return text


_templates = jinja2.Environment(
    loader=jinja2.PackageLoader(__package__),
    autoescape=True,
    auto_reload=False,
    trim_blocks=True,
    lstrip_blocks=True,
    undefined=jinja2.StrictUndefined,
)
_templates.globals["link"] = link
_templates.filters.update(
    plural=plural,
    relative=relative,
    indented=indented,
    span=span,
    number=lambda value: f"{value:,.0f}" if value >= 10 else f"{value:.2g}",
    first_line=lambda text: text.partition("\n")[0][:200],
    sentence=lambda text: text[:1].upper() + text[1:],
)
