"""Runs scenarios one after another, and reports after each."""

import time
import traceback
from collections.abc import Callable
from contextlib import AsyncExitStack
from dataclasses import asdict
from datetime import UTC, datetime
from typing import Any

from benchmarks import machine, table
from benchmarks.database import Database
from benchmarks.errors import BenchmarkError
from benchmarks.lab import Lab
from benchmarks.results import Result
from benchmarks.scenarios import SCENARIOS
from benchmarks.systems import System


async def run(
    names: list[str],
    dsn: str,
    systems: list[System],
    runs: int,
    quick: bool,
    save: Callable[[dict[str, Any]], None],
) -> list[Result]:
    """Run the scenarios `names`. One that fails is recorded as such, and the rest go on."""
    results = []
    async with Database.open(dsn) as server, AsyncExitStack() as cleanup:
        lab = Lab(server, systems, runs, quick, cleanup)
        report = {
            "date": datetime.now(UTC).isoformat(timespec="seconds"),
            "runs": runs,
            "quick": quick,
            **await machine.describe(lab),
            "settings": lab.settings,
        }
        for name in names:
            print(f"\n{name}: {SCENARIOS[name].__doc__}", flush=True)
            results.append(result := await _measure(lab, name))
            save(report | {"scenarios": list(map(asdict, results))})
            print(*table.lines(asdict(result)), sep="\n", flush=True)
    return results


async def _measure(lab: Lab, name: str) -> Result:
    result, began = Result(name, SCENARIOS[name].__doc__ or name, 0, []), time.time()
    try:
        result.figures = await SCENARIOS[name](lab)
    except BenchmarkError as error:
        result.error = str(error)
    except Exception as error:
        traceback.print_exc()
        result.error = type(error).__name__  # its text may name a host or a path
    result.seconds = round(time.time() - began, 1)
    if lab.quick:
        for verdict in (verdict for figure in result.figures for verdict in figure.verdicts):
            verdict.status = "skipped" if verdict.status == "skipped" else "not judged"
    return result
