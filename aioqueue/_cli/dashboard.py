"""`dashboard`."""

import asyncio
import os
import signal
from contextlib import suppress
from typing import Any

import click

from aioqueue import App
from aioqueue._cli import output
from aioqueue._cli.command import command
from aioqueue._cli.mistakes import needing_extra

_PASSWORD = "AIOQUEUE_DASHBOARD_PASSWORD"


@command()
@click.option("--host", default="127.0.0.1", show_default=True, metavar="HOST")
@click.option("--port", type=click.IntRange(0, 65535), default=8000, show_default=True)
@click.option(
    "--auth",
    type=click.Choice(["basic", "none"]),
    help=f"Needed beyond loopback.  [default: basic if {_PASSWORD} is set]",
)
@click.option("--user", default="admin", show_default=True, help="The name for --auth basic.")
async def dashboard(app: App, host: str, port: int, auth: str | None, user: str) -> None:
    """Serve the web dashboard."""
    with needing_extra("dashboard", "the dashboard"):
        import uvicorn  # noqa: F401

        from aioqueue.dashboard import basic_auth, serve
        from aioqueue.dashboard._access import is_loopback

    options: dict[str, Any] = {}
    password = os.environ.get(_PASSWORD)
    if auth == "none":
        options["auth"] = "none"
    elif password:
        options["auth"] = basic_auth(user, password)
    elif auth == "basic":
        raise click.UsageError(f"--auth basic needs a password: set {_PASSWORD}")
    elif not is_loopback(host):
        raise click.UsageError(
            f"others can reach --host {host}: set {_PASSWORD}, or pass --auth none"
        )

    async with app.looking():
        if not (health := await app.health()).alive and not health.queues:
            raise click.ClickException(health.problems[0])
        serving = asyncio.create_task(serve(app, host=host, port=port, ready=_announce, **options))
        # Not a `Stop`: uvicorn raises each signal again when it is done, which would count as two.
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(
                number, lambda *_: serving.get_loop().call_soon_threadsafe(serving.cancel)
            )
        with suppress(asyncio.CancelledError):
            await serving


def _announce(url: str) -> None:
    output.say(f"dashboard on {url}")
