"""The changes that buttons make. The address names the change; the body lists ticked items."""

from typing import Any, cast
from urllib.parse import parse_qs

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response

from aioqueue import App, Queue, State
from aioqueue.dashboard._pages import PAGES, number

_BODY_BYTES = 65536


async def act(app: App, request: Request) -> Response:
    query = request.query_params
    action, state = query.get("do", ""), cast(State | None, query.get("state"))
    queue = app.queue(query.get("queue", ""))
    form = parse_qs((await _body(request)).decode())
    count = 0
    async with app:
        if action == "pause":
            await queue.pause(number(form["seconds"][0], "seconds") if "seconds" in form else None)
        elif action == "resume":
            await queue.resume()
        elif "all" in query and state and action != "cancel":
            count = await _change(queue, action, None, state)
        elif "error" in query:
            groups = await app.failures(queue.name)
            ids = [id for group in groups if group.summary == query["error"] for id in group.ids]
            count = await _change(queue, action, ids, "failed")
        else:
            ids = [number(id, "id") for id in query.getlist("id") + form.get("id", [])]
            count = await _change(queue, action, ids, state)
    page, _, rest = query.get("back", "").removeprefix("./").partition("?")
    back = f"./{page}?{rest}&" if page in PAGES and rest else f"./{page * (page in PAGES)}?"
    return RedirectResponse(f"{back}did={action}&count={count}", 303)


async def _change(
    queue: Queue[Any], action: str, ids: list[int] | None, state: State | None
) -> int:
    """`state` spares items that have moved on since the page showed them."""
    match action:
        case "retry":
            return await queue.retry_failed(ids)
        case "release":
            return await queue.release_items(ids, state)
        case "delete":
            return await queue.delete_items(ids, state)
        case "cancel":
            return await queue.cancel_items(ids or ())
    raise ValueError("do must be retry, release, cancel, delete, pause or resume")


async def _body(request: Request) -> bytes:
    body = b""
    async for chunk in request.stream():
        if len(body := body + chunk) > _BODY_BYTES:
            raise HTTPException(413, f"A form may hold at most {_BODY_BYTES} bytes.")
    return body
