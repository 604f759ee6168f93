"""Keeps open pages from costing the queues much."""

from collections.abc import Awaitable, Callable
from time import monotonic

from starlette.requests import Request
from starlette.responses import HTMLResponse, Response

# A page is rebuilt for at most this share of the time, however many browsers watch it.
_SHARE = 0.015
_SHORTEST, _LONGEST = 1, 15
_PAGES = 32


class PageCache:
    """Only live updates read it: a page that a person opens is always built anew."""

    def __init__(self) -> None:
        self._pages: dict[tuple[str, str], tuple[float, bytes]] = {}

    async def get(self, request: Request, build: Callable[[], Awaitable[Response]]) -> Response:
        key = request.scope["path"], str(request.query_params)
        pages, began = self._pages, monotonic()
        if "x-live" in request.headers and key in pages:
            expires, body = pages[key]
            if began < expires:
                return HTMLResponse(body)
            pages[key] = began + _LONGEST, body  # for the others, while this request rebuilds it
        try:
            response = await build()
        finally:
            pages.pop(key, None)
        keep = min(max((monotonic() - began) / _SHARE, _SHORTEST), _LONGEST)
        pages[key] = monotonic() + keep, bytes(response.body)
        if len(pages) > _PAGES:
            del pages[next(iter(pages))]
        return response

    def clear(self) -> None:
        self._pages = {}  # builds under way finish into the old one
