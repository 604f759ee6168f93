"""`work`."""

import io
import os
import sys
import time
from contextlib import AsyncExitStack, nullcontext
from pathlib import Path

import click

from aioqueue import App, UnknownQueue
from aioqueue._cli import output
from aioqueue._cli.command import command
from aioqueue._cli.heartbeat import every_second, heartbeat_file
from aioqueue._cli.mistakes import needing_extra
from aioqueue._cli.stop import Stop
from aioqueue._cli.supervisor import Parent, Supervisor
from aioqueue._model.durations import seconds

Address = tuple[int, str]


@command(runs_workers=True)
@click.argument("queues", nargs=-1, metavar="[QUEUE]...")
@click.option(
    "--processes",
    type=click.IntRange(1, 1024),
    metavar="N",
    help="Work in N child processes, and restart any that dies.",
)
@click.option(
    "--stop-timeout",
    type=float,
    metavar="S",
    help="How long running items get on a stop.  [default: the app's]",
)
@click.option(
    "--metrics-port", type=click.IntRange(0, 65535), metavar="PORT", help="Serve Prometheus."
)
@click.option("--metrics-host", default="127.0.0.1", show_default=True, metavar="HOST")
@click.option(
    "--heartbeat-file",
    "heartbeat",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Touch it every second, unless an event loop hangs.",
)
async def work(
    app: App,
    queues: tuple[str, ...],
    processes: int | None,
    stop_timeout: float | None,
    metrics_port: int | None,
    metrics_host: str,
    heartbeat: Path | None,
) -> None:
    """Process items until SIGTERM or SIGINT."""
    if stop_timeout is not None:
        app.stop_timeout = seconds(stop_timeout, "--stop-timeout", endless=True)
    metrics = None if metrics_port is None else (metrics_port, metrics_host)
    if isinstance(sys.stdout, io.TextIOWrapper):  # or a service's log gets its prints hours late
        sys.stdout.reconfigure(line_buffering=True)
    if parent := Parent.find():
        with every_second(parent.tell_alive) if heartbeat else nullcontext():
            await _work(app, queues, metrics and (0, "127.0.0.1"), parent)
    elif processes:
        await _supervise(app, queues, metrics, processes, heartbeat)
    else:
        with heartbeat_file(heartbeat, time.time) if heartbeat else nullcontext():
            await _work(app, queues, metrics, None)


async def _work(
    app: App, queues: tuple[str, ...], metrics: Address | None, parent: Parent | None
) -> None:
    stop, port = Stop(app.stop_timeout, announce=not parent), 0
    async with AsyncExitStack() as stack:
        with stop.interrupting():
            if parent:
                parent.on_gone(stop.request)
            else:  # a database that is out of reach at the start is most likely a mistake
                await stack.enter_async_context(app)
            if metrics:
                with needing_extra("prometheus", "--metrics-port"):
                    from aioqueue.integrations.prometheus import serve
                port = await stack.enter_async_context(serve(app, *metrics))
            await stack.enter_async_context(app.working(queues or None))
            if parent:
                parent.tell_working(port)
            else:
                _announce(app, queues, f"pid {os.getpid()}", metrics and (port, metrics[1]))
        await stop.wait()


async def _supervise(
    app: App, queues: tuple[str, ...], metrics: Address | None, count: int, heartbeat: Path | None
) -> None:
    if os.name != "posix":
        raise click.UsageError("--processes needs a POSIX system: start `work` several times")
    for name in queues:
        if name not in app.workers:
            known = ", ".join(map(repr, app.workers)) or "none"
            raise UnknownQueue(f"no worker is registered for queue {name!r}; the app has {known}")
    stop = Stop(app.stop_timeout, closing=Supervisor.CLOSING_SECONDS)
    supervisor = Supervisor(count, stop)
    async with AsyncExitStack() as stack:
        if heartbeat:
            stack.enter_context(heartbeat_file(heartbeat, supervisor.last_alive))
        with stop.interrupting():
            # This also keeps an embedded server up while children come and go.
            await stack.enter_async_context(app)
        if metrics:
            with needing_extra("prometheus", "--metrics-port"):
                from aioqueue._cli.metrics import serve_merged
            metrics = stack.enter_context(serve_merged(supervisor.ports, *metrics)), metrics[1]
        where = f"pid {os.getpid()}, {count} process{'es' * (count > 1)}"
        await supervisor.run(on_working=lambda: _announce(app, queues, where, metrics))


def _announce(app: App, queues: tuple[str, ...], where: str, metrics: Address | None) -> None:
    if metrics:
        port, host = metrics
        output.say(f"metrics on http://{f'[{host}]' if ':' in host else host}:{port}/metrics")
    output.say(f"working on {', '.join(queues or app.workers) or 'no queues'} ({where})")
