"""Runs all that an isolated app's queues hold, on the real engine, without waiting."""

import asyncio
from collections import Counter, defaultdict
from dataclasses import replace
from typing import Any

from aioqueue._app import App
from aioqueue._engine.drain import Plan
from aioqueue._model.report import OUTCOMES, QueueReport, Report
from aioqueue._session import Session
from aioqueue._storage.schema import qualify
from aioqueue._workers.definition import WorkerDefinition
from aioqueue.testing._isolation import database
from aioqueue.testing._watching import NotDrained, Seen, Watched

_UNFINISHED = "select count(*) from aioqueue.items where queue = any($1)"
# Brings all that lies ahead forward by the same time, so delayed items keep their order.
_SKIP_AHEAD = """
with gap as (
    select min(run_at) - now() + '0.25 s' as length from aioqueue.items
    where queue = any($1) and run_at > $2
), wakes as (
    update aioqueue.wakes set at = at - length from gap
    where queue = any($1) and at > now() and length > '0'
), items as (
    update aioqueue.items set run_at = run_at - length from gap
    where queue = any($1) and run_at > now() and length > '0'
)
select length is not null from gap
"""


async def drain(app: App, *, raise_errors: bool = True, max_rounds: int = 100) -> Report:
    """Run every item that has a worker, and all that follows, skipping delays and rate limits.

    Raises the first error of a handler once the items due with it have run. With
    `raise_errors=False` items are retried instead, until done or failed. Raises `NotDrained`
    after `max_rounds` rounds that each left as many items as they found.
    """
    schema = database(app).schema
    tallies: defaultdict[str, Counter[str]] = defaultdict(Counter)
    seen = Seen()
    async with app, app._databases.opened() as session:
        names = list(app.workers)

        async def ask(sql: str, *args: Any) -> Any:
            return (await session.stores[0].user.pool.fetch(qualify(sql, schema), args, 30))[0][0]

        stalls, left = 0, await ask(_UNFINISHED, names)
        while True:
            began = await ask("select now()")
            # The limit ends a round even if each item adds another.
            plans = [
                _plan(app, session, definition, seen, min(left + 20, 2000))
                for definition in app.workers.values()
                if definition.name in names
            ]
            report = await app._finish(app._start("run", session, plans), None, None)
            for name, queue in report.items():
                tallies[name].update({kind: getattr(queue, kind) for kind in OUTCOMES})
            if seen.error is not None and raise_errors:
                raise seen.error
            for name, queue in report.items():
                if queue.error:
                    raise NotDrained(f"queue {name!r}: {queue.error}") from seen.error
            busy = [
                name
                for name, queue in report.items()
                if queue.ended == "suspended" or any(getattr(queue, kind) for kind in OUTCOMES)
            ]
            before, left = left, await ask(_UNFINISHED, names)
            if not left:
                break
            if busy and left >= before and (stalls := stalls + 1) >= max_rounds:
                raise NotDrained(
                    f"{', '.join(map(repr, busy))} got no shorter in {max_rounds} rounds: an item "
                    "may always requeue, suspend or add another. If not, raise max_rounds"
                ) from seen.control
            active = [name for name, queue in report.items() if queue.ended != "paused"]
            if not busy and not await ask(_SKIP_AHEAD, active, began):
                break
    return Report(
        {
            name: QueueReport(each.title, None, ended=each.ended, **tallies[name])  # type: ignore[arg-type]
            for name, each in report.items()
        }
    )


def drain_sync(app: App, *, raise_errors: bool = True, max_rounds: int = 100) -> Report:
    """`drain` for blocking tests."""
    return asyncio.run(drain(app, raise_errors=raise_errors, max_rounds=max_rounds))


def _plan(app: App, session: Session, definition: WorkerDefinition, seen: Seen, limit: int) -> Plan:
    if definition.rate_limit:  # batches stay the size that the limit makes them
        definition.batch_size = min(definition.batch_size, definition.rate_limit[0])
    concurrency = min(definition.concurrency, definition.global_concurrency or 2**31)
    definition = replace(
        definition, rate_limit=None, global_concurrency=None, concurrency=concurrency
    )
    name = definition.name
    handler = Watched(app._registry[name], definition, session.container, app._around_items)
    handler.watch(seen)
    return Plan(handler, session.store(name), items_limit=limit)
