"""Works out the health of each database, and from that the app's."""

from collections import Counter
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Any

import msgspec

from aioqueue._model import diagnosis
from aioqueue._model.errors import SchemaError
from aioqueue._model.health import Health, QueueHealth
from aioqueue._monitoring.runs import Entry, entries, merged
from aioqueue._monitoring.survey import Survey
from aioqueue._storage.store import Store
from aioqueue._workers.definition import WorkerDefinition

_COUNTED_ROWS = 25_000
_RECENT_RUNS, _WEEK_OF_RUNS = 1500, 25_000


@dataclass
class Checkup:
    queues: dict[str, QueueHealth]
    problems: list[str]
    """Those that belong to no queue."""
    last_cron: list[Any]


async def check(store: Store, here: Mapping[str, WorkerDefinition], max_age: float) -> Checkup:
    """`here` are this app's workers, whose options count before those that runs report."""
    ask = store.user.rows
    live = [(row["kind"], entries(row)) for row in await ask("list_runs", None, None)]
    queues = await _queues(store, here, [served for _, served in live])

    problems = []
    awaiting_cron: Collection[str] = ()
    if last_cron := await ask("list_runs", "cron", 1):
        [(ages, silence)] = await ask("cron_rhythm", _RECENT_RUNS)
        if len(ages) == _RECENT_RUNS and diagnosis.cron_problem(ages, silence):
            [(ages, silence)] = await ask("cron_rhythm", _WEEK_OF_RUNS)  # it may only be resting
        # A site that has moved from cron to `work` does not miss it.
        worked = {name for kind, served in live if kind == "work" for name in served}
        missed = not worked or entries(last_cron[0]).keys() - worked
        if missed and (problem := diagnosis.cron_problem(ages, silence)):
            problems.append(problem)
        if diagnosis.cron_is_expected(ages, silence):
            waiting = [name for name, queue in queues.items() if diagnosis.is_left_waiting(queue)]
            awaiting_cron = await _served_by_cron(store, waiting)
    # A key that promises no order does not wait for its failed item.
    unordered = {name for name, each in here.items() if each.key_concurrency > 1}
    suspects = {name for name, each in queues.items() if each.failed and each.blocked} - unordered
    held_up = {name for (name,) in await ask("held_up", list(suspects))} if suspects else ()
    for name, queue in queues.items():
        queue.problems += diagnosis.queue_problems(
            queue, cron_comes=name in awaiting_cron, key_held_up=name in held_up
        )
    for holder, seconds in await ask("vacuum_holder", max_age):
        held = diagnosis.span(seconds)
        problems.append(f"{holder} at {store.address} has held back vacuum for {held} or more")
    return Checkup(queues, problems, last_cron)


def combine(
    found: Survey[Checkup], workers: Mapping[str, WorkerDefinition], home: Callable[[str], Store]
) -> Health:
    """One verdict from the checkups of all databases. `home` gives a queue's own."""
    queues = {
        name: _registered(definition)
        for name, definition in workers.items()
        if home(name) not in found.errors
    }
    problems = [str(error) for error in found.errors.values()]
    for store, checkup in found.answers.items():
        problems += checkup.problems
        for name, queue in checkup.queues.items():
            if home(name) is store:
                queues[name] = queue
            elif queue.ready or queue.delayed or queue.blocked or queue.failed:
                problems.append(
                    f"queue {name!r} has items at {store.address}, which is not its database"
                )
    queues = dict(sorted(queues.items()))
    problems += [problem for queue in queues.values() for problem in queue.problems]
    crons = merged(checkup.last_cron for checkup in found.answers.values())
    return Health(
        ok=not problems,
        alive=all(isinstance(error, SchemaError) for error in found.errors.values()),
        problems=list(dict.fromkeys(problems)),
        queues=queues,
        last_cron=crons[0] if crons else None,
    )


async def _queues(
    store: Store, here: Mapping[str, WorkerDefinition], live: list[dict[str, Entry]]
) -> dict[str, QueueHealth]:
    """`live` holds what each live run serves, newest first."""
    counts = {row["name"]: dict(row) for row in await store.user.rows("overview", _COUNTED_ROWS)}
    served = {name: entry for run in reversed(live) for name, entry in run.items()}
    served |= await _served_by_cron(store, counts.keys() - here.keys() - served.keys())
    workers = Counter(name for run in live for name in run)

    queues = {}
    for name in {*counts, *here, *served}:
        queue = _registered(here[name]) if name in here else QueueHealth(name=name, title=name)
        if name in served and name not in here:
            queue.title, queue.max_lag = served[name].report.title or name, served[name].max_lag
            queue.has_worker = True
        if row := counts.get(name):
            queue.capped_states = sorted(set(row.pop("cut")))
            queue.capped = bool(queue.capped_states)
            for field, value in row.items():
                setattr(queue, field, value)
        queue.workers = workers[name]
        queues[name] = queue
    return queues


async def _served_by_cron(store: Store, names: Collection[str]) -> dict[str, Entry]:
    rows = await store.user.rows("served_by_cron", list(names)) if names else []
    return {name: msgspec.json.decode(entry, type=Entry) for name, entry in rows}


def _registered(definition: WorkerDefinition) -> QueueHealth:
    return QueueHealth(
        name=definition.name, title=definition.title, max_lag=definition.max_lag, has_worker=True
    )
