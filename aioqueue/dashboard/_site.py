"""The ASGI app. All of its addresses are siblings, so relative links work under any prefix."""

from collections.abc import Iterable
from functools import partial
from pathlib import Path

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles

from aioqueue import AioqueueError, App, DatabaseUnavailable
from aioqueue.dashboard import _pages as pages
from aioqueue.dashboard._access import Auth, Guard
from aioqueue.dashboard._actions import act
from aioqueue.dashboard._cache import PageCache
from aioqueue.dashboard._render import render


def create_dashboard(
    app: App, *, auth: Auth, allowed_hosts: Iterable[str] | None = None
) -> Starlette:
    """An ASGI app that shows and manages the queues of `app`, under any prefix.

    - `auth`: `basic_auth(user, password)`; a function of the Starlette request that returns
      true, false or a response; or "none", if something in front of it checks who is asking.
    - `allowed_hosts`: if given, the host names besides loopback that requests may use.
    """
    cache = PageCache()

    async def show(page: pages.Page, request: Request) -> Response:
        async def build() -> Response:
            async with app.looking():
                return await page(app, request)

        return await cache.get(request, build)

    async def change(request: Request) -> Response:
        try:
            return await act(app, request)
        finally:
            cache.clear()

    site = Starlette(
        routes=[
            *(Route(f"/{path}", partial(show, page)) for path, page in pages.PAGES.items()),
            Route("/payload", partial(pages.payload, app)),
            Route("/act", change, methods=["POST"]),
            Mount("/static", StaticFiles(directory=Path(__file__).with_name("static"))),
        ],
        middleware=[Middleware(Guard, auth, allowed_hosts)],
        exception_handlers=dict.fromkeys((HTTPException, AioqueueError, ValueError), _trouble),
    )
    site.middleware_stack = site.build_middleware_stack()  # so that a wrong `auth` fails here
    return site


def _trouble(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        status, heading, detail = error.status_code, "Nothing to show here", error.detail
    elif isinstance(error, ValueError):
        status, heading, detail = 400, "That request makes no sense", str(error)
    elif isinstance(error, DatabaseUnavailable):
        status, heading, detail = 503, "The database is not answering", str(error)
    else:
        status, heading, detail = 503, "The database cannot be used", str(error)
    return render(request, "trouble", status, heading=heading, detail=detail)
