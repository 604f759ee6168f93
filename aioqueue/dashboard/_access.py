"""Who may see the dashboard, and from where."""

import inspect
from base64 import b64encode
from collections.abc import Callable, Iterable
from ipaddress import ip_address
from secrets import compare_digest
from typing import Literal
from urllib.parse import urlsplit

from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from aioqueue import ConfigurationError

Auth = Callable[[Request], object] | Literal["none"]
"""A function of the request, plain or async, that returns true, false or a response to send."""

_HEADERS = {
    "content-security-policy": "default-src 'none'; script-src 'self'; style-src 'self'; "
    "img-src 'self'; connect-src 'self'; form-action 'self'; base-uri 'none'; "
    "frame-ancestors 'none'",
    "x-frame-options": "DENY",
    "x-content-type-options": "nosniff",
    "referrer-policy": "same-origin",
    "cross-origin-resource-policy": "same-origin",
    "cache-control": "no-store",
}


def basic_auth(user: str, password: str) -> Auth:
    """Ask the browser for this name and password. Beyond loopback, use it only over HTTPS."""
    if not user or not password or ":" in user:
        raise ConfigurationError("basic_auth needs a user name with no colon in it, and a password")
    expected = b64encode(f"{user}:{password}".encode())

    def check(request: Request) -> object:
        scheme, _, given = request.headers.get("authorization", "").partition(" ")
        if scheme.lower() == "basic" and compare_digest(given.strip().encode(), expected):
            return True
        challenge = {"www-authenticate": 'Basic realm="aioqueue", charset="UTF-8"'}
        return PlainTextResponse("Sign in to see the queues.", 401, challenge)

    return check


def is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


class Guard:
    """Lets through only what is allowed, and adds the protective headers to every response."""

    def __init__(self, app: ASGIApp, auth: Auth, hosts: Iterable[str] | None) -> None:
        # None is what a missing setting gives, so it must not open the door.
        if not (auth == "none" or callable(auth)):
            raise ConfigurationError(
                'auth must be basic_auth(user, password), a function of the request, or "none"'
            )
        if isinstance(hosts, str):
            hosts = [hosts]
        self._app = app
        self._auth = auth
        self._hosts = None if hosts is None else {host.lower() for host in hosts}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)

        async def protected(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                for name, value in _HEADERS.items():
                    headers.setdefault(name, value)
            await send(message)

        refusal = await self._refusal(Request(scope))
        return await (refusal or self._app)(scope, receive, protected)

    async def _refusal(self, request: Request) -> Response | None:
        try:
            host = urlsplit("//" + request.headers.get("host", "")).hostname or ""
            foreign = request.method not in ("GET", "HEAD") and _from_elsewhere(request)
        except ValueError:
            return PlainTextResponse("The Host or Origin header is malformed.", 400)
        if self._hosts is not None and host not in self._hosts and not is_loopback(host):
            return PlainTextResponse("This host name is not in the dashboard's allowed_hosts.", 400)
        if foreign:
            return PlainTextResponse("Changes must come from the dashboard's own pages.", 403)
        if not callable(self._auth):
            return None
        if inspect.isawaitable(verdict := self._auth(request)):
            verdict = await verdict
        if isinstance(verdict, Response):
            return verdict
        return None if verdict else PlainTextResponse("You may not see the queues.", 403)


def _from_elsewhere(request: Request) -> bool:
    """Browsers label every POST. One with no label comes from a program, with its own login."""
    headers = request.headers
    if site := headers.get("sec-fetch-site"):
        return site != "same-origin"
    source = headers.get("origin", headers.get("referer"))
    return source is not None and urlsplit(source).netloc != headers.get("host")
