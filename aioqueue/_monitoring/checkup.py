"""The health of one database."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import msgspec

from aioqueue._model.diagnosis import cron_problem, queue_problems, span
from aioqueue._model.health import QueueHealth
from aioqueue._monitoring.runs import Entry, entries
from aioqueue._storage.store import Store
from aioqueue._workers.definition import WorkerDefinition

_COUNTED_ROWS = 25_000


@dataclass
class Checkup:
    queues: dict[str, QueueHealth]
    problems: list[str]
    """Those that belong to no queue."""
    last_cron: list[Any]


def registered(definition: WorkerDefinition) -> QueueHealth:
    return QueueHealth(
        name=definition.name, title=definition.title, max_lag=definition.max_lag, has_worker=True
    )


async def check(store: Store, here: Mapping[str, WorkerDefinition], patience: float) -> Checkup:
    """`here` are this app's workers, whose options count before those that runs report."""
    ask = store.user.rows
    counts = {row["name"]: dict(row) for row in await ask("overview", _COUNTED_ROWS)}
    live = [(row["kind"], entries(row)) for row in await ask("list_runs", None, None)]
    served = {name: entry for _, queues in reversed(live) for name, entry in queues.items()}
    if unknown := counts.keys() - here.keys() - served.keys():
        for name, entry in await ask("served_by_cron", list(unknown)):
            served[name] = msgspec.json.decode(entry, type=Entry)
    workers = Counter(name for _, queues in live for name in queues)

    queues = {}
    for name in {*counts, *here, *served}:
        queue = registered(here[name]) if name in here else QueueHealth(name=name, title=name)
        if name in served and name not in here:
            queue.title, queue.max_lag = served[name].report.title or name, served[name].max_lag
            queue.has_worker = True
        if row := counts.get(name):
            queue.capped_states = sorted(set(row.pop("cut")))
            queue.capped = bool(queue.capped_states)
            for field, value in row.items():
                setattr(queue, field, value)
        queue.workers = workers[name]
        queue.problems = list(queue_problems(queue))
        queues[name] = queue

    problems = []
    if last_cron := await ask("list_runs", "cron", 1):
        # A site that has moved from cron to `work` does not miss it.
        worked = {name for kind, queues in live if kind == "work" for name in queues}
        if not worked or entries(last_cron[0]).keys() - worked:
            [(ages, silence)] = await ask("cron_rhythm")
            if problem := cron_problem(ages, silence):
                problems.append(problem)
    for holder, seconds in await ask("vacuum_holder", patience):
        problems.append(
            f"{holder} at {store.address} has held back vacuum for {span(seconds)} or more"
        )
    return Checkup(queues, problems, last_cron)
