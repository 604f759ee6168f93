"""`work`."""

import os
from contextlib import AsyncExitStack

import click

from aioqueue import App
from aioqueue._cli import output
from aioqueue._cli.command import command
from aioqueue._cli.process import Stop


@command(runs_workers=True)
@click.argument("queues", nargs=-1, metavar="[QUEUE]...")
@click.option(
    "--stop-timeout",
    type=click.FloatRange(min=0),
    metavar="S",
    help="How long running items get on a stop.  [default: the app's]",
)
async def work(app: App, queues: tuple[str, ...], stop_timeout: float | None) -> None:
    """Process items until SIGTERM or SIGINT."""
    if stop_timeout is not None:
        app.stop_timeout = stop_timeout
    stop = Stop(app.stop_timeout)
    async with AsyncExitStack() as stack:
        with stop.interrupting():
            await stack.enter_async_context(app)
            report = await stack.enter_async_context(app.working(queues or None))
            output.say(f"working on {', '.join(report)} (pid {os.getpid()})")
        await stop.wait()
