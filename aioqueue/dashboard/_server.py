"""Serves the dashboard by itself."""

import socket
from collections.abc import Callable, Iterable
from types import EllipsisType

from aioqueue import App, ConfigurationError
from aioqueue.dashboard._access import Auth, is_loopback
from aioqueue.dashboard._site import create_dashboard


async def serve(
    app: App,
    host: str = "127.0.0.1",
    port: int = 8000,
    auth: Auth | EllipsisType = ...,
    *,
    allowed_hosts: Iterable[str] | None = None,
    ready: Callable[[str], object] | None = None,
) -> None:
    """Serve the dashboard until SIGINT, SIGTERM or cancellation. `ready` gets its URL.

    Any host but loopback needs an explicit `auth`. On loopback with none, requests must name a
    loopback host or one of `allowed_hosts`, which stops DNS rebinding.
    """
    import uvicorn  # mounting does not need it

    if auth is ...:
        if not is_loopback(host):
            raise ConfigurationError(
                f"on {host!r} anyone could read and delete items: choose an auth, or use 127.0.0.1"
            )
        auth = "none"
    if is_loopback(host) and not callable(auth):
        allowed_hosts = allowed_hosts or ()
    site = create_dashboard(app, auth=auth, allowed_hosts=allowed_hosts)
    config = uvicorn.Config(
        site,
        lifespan="off",
        ws="none",
        log_config=None,
        access_log=False,
        server_header=False,
        timeout_graceful_shutdown=2,
    )
    server = uvicorn.Server(config)
    async with app.looking():
        with _listen(host, port) as listener:
            if ready is not None:
                ready(f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}/")
            try:
                await server.serve([listener])
            except BaseException:
                # uvicorn closes nothing when it is cancelled.
                if server.started:
                    await server.shutdown()
                raise


def _listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, port), family=family)
    except (OSError, OverflowError) as error:
        raise ConfigurationError(
            f"cannot listen on {host} port {port} ({error}): choose another"
        ) from None
