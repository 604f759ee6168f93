"""Reads what runs have said about themselves."""

from collections.abc import Iterable
from typing import Any

import msgspec

from aioqueue._model.health import RunInfo
from aioqueue._model.report import QueueReport

# A run has a row on each database that it uses, and they start about together.
_SAME_RUN_SECONDS = 5


class Entry(msgspec.Struct):
    """One queue in a heartbeat."""

    report: QueueReport
    max_lag: float | None = None


def entries(row: Any) -> dict[str, Entry]:
    return msgspec.json.decode(row["queues"], type=dict[str, Entry])


def merged(by_database: Iterable[Iterable[Any]]) -> list[RunInfo]:
    """The runs in each database's rows, newest first."""
    runs: list[RunInfo] = []
    for rows in by_database:
        others = runs.copy()
        for row in rows:
            reports = {name: entry.report for name, entry in entries(row).items()}
            fields: dict[str, Any] = dict(row, queues=reports)
            run = RunInfo(**fields)
            if twin := next((other for other in others if _same(other, run)), None):
                others.remove(twin)
                twin.queues |= run.queues
                twin.seen_at = max(twin.seen_at, run.seen_at)
                twin.ended, twin.live = twin.ended and run.ended, twin.live or run.live
            else:
                runs.append(run)
    return sorted(runs, key=lambda run: run.started_at, reverse=True)


def _same(one: RunInfo, other: RunInfo) -> bool:
    apart = abs((one.started_at - other.started_at).total_seconds())
    same_process = (one.kind, one.host, one.pid) == (other.kind, other.host, other.pid)
    return same_process and apart < _SAME_RUN_SECONDS
