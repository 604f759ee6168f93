"""A web dashboard, to mount in any ASGI app or to serve by itself."""

from importlib.util import find_spec

if not (find_spec("starlette") and find_spec("jinja2")):
    raise ModuleNotFoundError(
        "the dashboard needs the `dashboard` extra: pip install jinja2 starlette uvicorn"
    )

from aioqueue.dashboard._access import Auth, basic_auth
from aioqueue.dashboard._server import serve
from aioqueue.dashboard._site import create_dashboard

__all__ = ["Auth", "basic_auth", "create_dashboard", "serve"]
