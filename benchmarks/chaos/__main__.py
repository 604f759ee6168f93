"""`python -m benchmarks.chaos`"""

import asyncio
import sys
from time import monotonic
from typing import Any

import click

from benchmarks.chaos.checker import Checker
from benchmarks.chaos.faults import WEIGHTS
from benchmarks.chaos.run import Settings, run

POSITIVE = click.IntRange(1)


@click.command(context_settings={"show_default": True})
@click.option("--items", type=POSITIVE, default=Settings.items, help="Items to commit.")
@click.option("--faults", type=click.IntRange(0), default=Settings.faults)
@click.option("--seconds", type=POSITIVE, default=Settings.seconds, help="Spread both over this.")
@click.option("--workers", type=POSITIVE, default=Settings.workers)
@click.option("--producers", type=POSITIVE, default=Settings.producers)
@click.option("--seed", default=Settings.seed)
@click.option("--kind", "kinds", type=click.Choice(WEIGHTS), multiple=True, default=Settings.kinds)
@click.option("--break-fencing", is_flag=True, help="Let any worker complete any item.")
def main(**options: Any) -> None:
    """Run producers and workers under faults on a throwaway Postgres. Exit 1 on any breach."""
    began = monotonic()
    checker = Checker(asyncio.run(run(Settings(**options))))
    breaches = checker.breaches()
    for name, value in (checker.figures() | {"seconds": round(monotonic() - began)}).items():
        click.echo(f"{name:32} {value}")
    for rule, lines in breaches.items():
        click.echo("\n  ".join([f"BREACH, {rule}: {len(lines)}", *lines[:5]]))
    click.echo("FAILED" if breaches else "Every promise held.")
    sys.exit(bool(breaches))


if __name__ == "__main__":
    main()
