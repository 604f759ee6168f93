"""`python -m benchmarks`."""

import asyncio
import json
import signal
import sys
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import asyncpg
import click

from benchmarks import suite
from benchmarks.chart import draw
from benchmarks.errors import BenchmarkError
from benchmarks.scenarios import GROUPS, SCENARIOS
from benchmarks.server import own_server
from benchmarks.systems import AIOQUEUE, PEERS, System

_OUTPUT = click.Path(dir_okay=False, writable=True, path_type=Path)
_INPUT = click.Path(dir_okay=False, exists=True, path_type=Path)
_LISTING = "\b\nScenarios (`short` is all but the last three, and `long` those):\n" + "\n".join(
    f"  {name:<14}{scenario.__doc__}" for name, scenario in SCENARIOS.items()
)


@click.command(epilog=_LISTING)
@click.argument(
    "names", nargs=-1, metavar="[SCENARIO]...", type=click.Choice([*SCENARIOS, *GROUPS])
)
@click.option("--dsn", help="A postgresql:// URL whose role may create databases.")
@click.option("--runs", type=click.IntRange(1), help="Runs of each trial: 3, or 1 with --quick.")
@click.option("--peers", default=",".join(PEERS), show_default=True, help="Some of them, or none.")
@click.option("--quick", is_flag=True, help="A small smoke run, which judges no target.")
@click.option("--json", "json_file", type=_OUTPUT, help="Save the results after each scenario.")
@click.option("--chart", type=_OUTPUT, help="Draw the results as SVG.")
@click.option("--redraw", type=_INPUT, multiple=True, help="Chart this saved JSON; repeatable.")
def main(
    names: tuple[str, ...],
    dsn: str | None,
    runs: int | None,
    peers: str,
    quick: bool,
    json_file: Path | None,
    chart: Path | None,
    redraw: tuple[Path, ...],
) -> None:
    """Measure aioqueue against its targets. Exits with 1 on a miss or a failed check."""
    for path in filter(None, (json_file, chart)):
        if not path.parent.is_dir():
            raise click.UsageError(f"the directory of {path} does not exist")
    if redraw:
        if not chart or names:
            raise click.UsageError("--redraw needs --chart, and runs no scenario")
        _redraw(redraw, chart)
        return
    if dsn is not None and not dsn.startswith(("postgresql://", "postgres://")):
        raise click.UsageError("--dsn must be a postgresql:// URL")

    def save(report: dict[str, Any]) -> None:
        if json_file:
            _write(json_file, json.dumps(report, indent=1) + "\n")
        if chart:
            _write(chart, draw([report]))

    systems = [AIOQUEUE, *_installed(peers)]
    chosen = [each for name in names or SCENARIOS for each in GROUPS.get(name, [name])]
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that it cleans up
    with nullcontext(dsn) if dsn else own_server(warm=not quick) as url:
        runs = runs or (1 if quick else 3)
        try:
            results = asyncio.run(
                suite.run([*dict.fromkeys(chosen)], url, systems, runs, quick, save)
            )
        except (OSError, asyncpg.PostgresError) as error:
            raise click.ClickException(str(error)) from None
    if bad := [result.name for result in results if not result.passed]:
        print(f"\nMissed or failed: {', '.join(bad)}")
        sys.exit(1)


def _installed(peers: str) -> list[System]:
    names = [] if peers == "none" else list(dict.fromkeys(peers.split(",")))
    if unknown := [name for name in names if name not in PEERS]:
        raise click.UsageError(f"no peer is called {unknown[0]!r}; there are {', '.join(PEERS)}")
    for name in names:
        try:
            PEERS[name].install()
        except BenchmarkError as error:
            raise click.ClickException(f"{name}: {error}. --peers can leave it out.") from None
    return [PEERS[name] for name in names]


def _redraw(saved: tuple[Path, ...], chart: Path) -> None:
    try:
        drawn = draw([json.loads(path.read_bytes()) for path in saved])
    except (ValueError, KeyError, TypeError) as error:
        raise click.ClickException(f"--redraw takes what --json wrote: {error!r}") from None
    _write(chart, drawn)


def _write(path: Path, text: str) -> None:
    """Replace the file in one step, so that an interruption leaves the last version whole."""
    if path.exists() and not path.is_file():  # such as /dev/stdout
        path.write_text(text, encoding="utf-8")
        return
    draft = path.resolve().with_name(f"{path.resolve().name}.partial")
    draft.write_text(text, encoding="utf-8")
    draft.replace(path.resolve())


if __name__ == "__main__":
    main()
