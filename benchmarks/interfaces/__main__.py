"""Runs scenarios on a Postgres of its own, with fsync on, and prints the medians."""

import asyncio
import json
import logging
import os
from statistics import median
from typing import Any, TextIO

import click

from benchmarks.interfaces import adapters, backlog, features
from benchmarks.interfaces.lab import Lab, Row
from tests.support.postgres import Server

SCENARIOS = {
    "enqueue": features.enqueue,
    "drain": features.drain,
    "payloads": features.payloads,
    "network": features.network,
    "adapters": adapters.adapters,
    "backlog": backlog.backlog,
}


async def measure(server: Server, name: str, scale: float, rounds: int) -> list[dict[str, Any]]:
    taken: dict[str, list[Row]] = {}
    for _ in range(rounds):
        async for row in SCENARIOS[name](Lab(server.create_database(name), scale)):
            taken.setdefault(row.name, []).append(row)
        server.sql(f"drop database {name} with (force)")
    return [
        rows[0]._replace(value=median(row.value for row in rows))._asdict()
        | {"scenario": name, "runs": sorted(row.value for row in rows)}
        for rows in taken.values()
    ]


def missed(result: dict[str, Any]) -> bool:
    return result["most"] is not None and result["value"] > result["most"]


def line(result: dict[str, Any]) -> str:
    digits = {"x": 2, "%": 1}.get(result["unit"], 0)
    value, low, *_ = (f"{n:,.{digits}f}" for n in (result["value"], *result["runs"]))
    spread = f"{low} to {result['runs'][-1]:,.{digits}f}"
    verdict = "MISSED" if missed(result) else "met"
    target = "" if result["most"] is None else f"at most {result['most']}: {verdict}"
    return f"  {result['name']:<50}{value:>9} {result['unit']:<8}{spread:<20}{target}".rstrip()


@click.command(help=__doc__)
@click.argument("names", nargs=-1, type=click.Choice(list(SCENARIOS)))
@click.option("--json", "file", type=click.File("w"), help="Write the results here too.")
@click.option("--scale", default=1.0, help="A share of the full sizes, for a quick look.")
@click.option("--rounds", default=3, type=click.IntRange(1))
def main(names: tuple[str, ...], file: TextIO | None, scale: float, rounds: int) -> None:
    logging.basicConfig(filename=os.devnull)  # failures pay for their tracebacks
    results = []
    with Server(fsync="on", shared_buffers="512MB", max_wal_size="4GB") as server:
        for name in names or SCENARIOS:
            found = asyncio.run(measure(server, name, scale, rounds))
            click.echo("\n".join([name, *map(line, found)]))
            results += found
    if file:
        json.dump(results, file, indent=2)
    raise SystemExit(int(any(map(missed, results))))


if __name__ == "__main__":
    main()
