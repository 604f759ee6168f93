"""What each page reads."""

from collections.abc import Awaitable, Callable
from typing import cast, get_args

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from aioqueue import App, DatabaseUnavailable, Health, Item, QueueHealth, State
from aioqueue.dashboard._charts import STEPS, WINDOWS, Chart
from aioqueue.dashboard._render import render

Page = Callable[[App, Request], Awaitable[Response]]

_PAGE_ITEMS = 50
_WHOLE_PAYLOAD = 2**25


async def overview(app: App, request: Request) -> Response:
    health = await _health(app)
    # Six hours of every queue are too many rows for a page that is always open.
    windows = list(WINDOWS)[:2]
    window = _window(request, windows)
    series = await app.throughput(step=WINDOWS[window], steps=STEPS)
    queues = sorted(health.queues.values(), key=lambda queue: not queue.problems)
    own = {problem for queue in queues for problem in queue.problems}
    return render(
        request,
        "overview",
        health=health,
        general=[problem for problem in health.problems if problem not in own],
        queues=queues,
        chart=Chart(series.values()),
        charts={name: Chart([each]) for name, each in series.items()},
        window=window,
        windows=windows,
    )


async def queue(app: App, request: Request) -> Response:
    query = request.query_params
    name, state = query.get("name", ""), cast(State | None, query.get("state"))
    after, window = number(query.get("after", "0"), "after"), _window(request, list(WINDOWS))
    items = await app.preview_items(name, state, _PAGE_ITEMS + 1, after)
    health = await _health(app)
    known = health.queues.get(name) or QueueHealth(name=name, title=name)
    series = await app.throughput(name, step=WINDOWS[window], steps=STEPS)
    return render(
        request,
        "queue",
        health=health,
        queue=known,
        states=get_args(State),
        state=state,
        after=after,
        items=items[:_PAGE_ITEMS],
        more=len(items) > _PAGE_ITEMS,
        groups=await app.failures(name) if state == "failed" else [],
        chart=Chart(series.values()),
        window=window,
        windows=list(WINDOWS),
    )


async def item(app: App, request: Request) -> Response:
    found = _found(await app.preview_item(number(request.query_params.get("id", ""), "id")))
    return render(request, "item", health=await _health(app), item=found)


async def payload(app: App, request: Request) -> Response:
    id = number(request.query_params.get("id", ""), "id")
    found = _found(await app.preview_item(id, _WHOLE_PAYLOAD))
    headers = {"content-disposition": f'attachment; filename="item-{id}.json"'}
    return Response(found.data, headers=headers, media_type="application/json")


async def failures(app: App, request: Request) -> Response:
    return render(request, "failures", health=await _health(app), groups=await app.failures())


async def workers(app: App, request: Request) -> Response:
    health = await _health(app)
    processes, runs = await app.processes(), await app.cron_runs()
    return render(request, "workers", health=health, processes=processes, runs=runs)


async def schedules(app: App, request: Request) -> Response:
    return render(request, "schedules", health=await _health(app), schedules=await app.schedules())


PAGES: dict[str, Page] = {
    "": overview,
    "queue": queue,
    "item": item,
    "failures": failures,
    "workers": workers,
    "schedules": schedules,
}


def number(text: str, what: str) -> int:
    if not (text.isdecimal() and len(text) < 20):
        raise ValueError(f"{what} must be a whole number")
    return int(text)


async def _health(app: App) -> Health:
    health = await app.health()
    if not health.alive and not health.queues:
        raise DatabaseUnavailable("\n".join(health.problems))
    return health


def _window(request: Request, windows: list[str]) -> str:
    window = request.query_params.get("window")
    return window if window in windows else windows[0]


def _found(item: Item[str] | None) -> Item[str]:
    if item is None:
        raise HTTPException(404, "There is no such item. It may be done, or have been deleted.")
    return item
