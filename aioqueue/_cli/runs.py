"""`cron` and `run`."""

from collections.abc import Awaitable, Callable
from functools import partial

import click

from aioqueue import App, QueueReport, Report
from aioqueue._cli import output
from aioqueue._cli.command import command, json_option
from aioqueue._cli.mistakes import COULD_NOT
from aioqueue._cli.stop import Stop
from aioqueue._cli.tables import Cell, print_table
from aioqueue._model.report import OUTCOMES

quiet_option = click.option(
    "--quiet", "-q", is_flag=True, help="Print only warnings and errors, as suits a crontab."
)


@command(runs_workers=True)
@click.argument("queues", nargs=-1, metavar="[QUEUE]...")
@quiet_option
@json_option
async def cron(app: App, queues: tuple[str, ...], quiet: bool, as_json: bool) -> int:
    """Drain every cron queue, each within its time budget."""
    return await _drain(app, partial(app.cron, queues or None), quiet, as_json)


@command(runs_workers=True)
@click.argument("queue")
@click.option("--time-limit", type=float, metavar="S", help="Start no item after S seconds.")
@click.option("--items-limit", type=int, metavar="N", help="Start at most N items.")
@click.option("--lease-time", type=float, metavar="S", help="Use this lease, not the worker's.")
@quiet_option
@json_option
async def run(
    app: App,
    queue: str,
    time_limit: float | None,
    items_limit: int | None,
    lease_time: float | None,
    quiet: bool,
    as_json: bool,
) -> int:
    """Drain one queue."""
    start = partial(
        app.run, queue, time_limit=time_limit, items_limit=items_limit, lease_time=lease_time
    )
    return await _drain(app, start, quiet, as_json)


def summary(name: str, part: QueueReport) -> str:
    counts = [f"{n:,} {word}" for word in OUTCOMES if (n := getattr(part, word)) or word == "done"]
    return f"{name}: {', '.join(counts)} in {part.seconds:.2f} s ({part.ended or 'running'})"


async def _drain(
    app: App, start: Callable[..., Awaitable[Report]], quiet: bool, as_json: bool
) -> int:
    stop = Stop(app.stop_timeout)
    drawn = output.on_terminal() and not (quiet or as_json)
    if drawn:
        from aioqueue._cli.terminal import progress

        with progress() as watch:
            report = await start(stop=stop, watch=watch)
    else:
        report = await start(stop=stop)
    if as_json:
        output.say_json(dict(report))
    elif drawn and report:
        rows: list[list[Cell]] = [
            [name, *(getattr(part, word) for word in OUTCOMES), part.seconds, part.ended or ""]
            for name, part in report.items()
        ]
        print_table(["queue", *OUTCOMES, "time", "ended"], rows)
    elif not quiet:
        output.say(*(summary(name, part) for name, part in report.items()))
    if not (report or quiet):
        output.note("The app has no worker that cron runs.")
    broken = {name: part.error for name, part in report.items() if part.ended == "error"}
    for name, error in broken.items():
        output.note(f"Error: queue {name!r} could not run: {error}")
    return COULD_NOT if broken else 0
