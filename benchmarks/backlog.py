"""The trial behind most scenarios: enqueue a backlog, then drain it."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import nullcontext
from functools import partial
from typing import Any

from benchmarks.database import Cost
from benchmarks.errors import WrongResult
from benchmarks.lab import Lab
from benchmarks.process import Process
from benchmarks.record import Record
from benchmarks.results import Runs, Sample
from benchmarks.systems import AIOQUEUE, OURS, System

BACKLOG = 200_000
PLAIN = "the plain drain"
STALL_SECONDS = 30.0
LAST_COMMIT_SECONDS = 0.015


async def drain(
    lab: Lab,
    count: int,
    system: System = AIOQUEUE,
    *,
    fill: Callable[[Process], Awaitable[object]] | None = None,
    left: int = 0,
    counted: list[str] | None = None,
    concurrency: int | None = None,
    sleep: float = 0,
    workers: int = 1,
    gated: bool = False,
    snapshot: bool = False,
    inspect: Callable[[Record], Sample] | None = None,
    **options: Any,
) -> Sample:
    """Drain items numbered up to `count`, and check that each ran once.

    `fill` replaces the plain enqueue, and may add `left` items that must stay; `counted` names
    the queues that it fills. `gated` keeps the queue paused until the workers have connected.
    `inspect` gets each item's start time, for more checks and quantities. `options` go to the
    driver's `work`.
    """
    async with lab.fresh(system, 1 + workers) as (database, [producer, *crew]):
        empty = await database.cost()
        await (fill(producer) if fill else producer.call("fill", count=count))
        filled = await database.cost()
        await database.analyze()

        ledger = {"count": count, "sleep": sleep, "timed": inspect is not None}

        async def start() -> None:
            for worker in crew:
                await worker.call("start", ledger=ledger, concurrency=concurrency, **options)

        if gated:
            await producer.call("pause")
            await start()
            await asyncio.sleep(lab.seconds(2))
        async with database.snapshot() if snapshot else nullcontext():
            before, began = await database.cost(), time.time()
            await (producer.call("resume") if gated else start())
            ended = await finish(producer, crew, count, left, counted)
            spent = await database.cost() - before

        memory = crew[0].peak_memory()
        record = await Record.collect(crew)
    record.check_each_ran_once()
    if concurrency and record.most_running > concurrency:
        raise WrongResult(f"{system.name}: {record.most_running} ran at once, not {concurrency}")
    seconds = ended - record.first  # runs are short, so nobody is charged for starting up
    return {
        "items": count,
        "seconds": seconds,
        "rate": count / seconds,
        "cold_rate": count / (ended - began),
        "batch": count / max(1, spent.transactions),
        "memory": memory,
        "busy_workers": record.busy_workers,
        **_per_item("drain", count, spent),
        **_per_item("life", count, spent, filled - empty),
        **(inspect(record) if inspect else {}),
    }


async def finish(
    observer: Process,
    crew: list[Process],
    count: int,
    left: int = 0,
    queues: list[str] | None = None,
) -> float:
    """Wait until `count` handlers have returned and the database holds only `left` items.

    Returns when the query that saw that was sent; with `queues`, when the last was answered.
    Counting slows a drain, so the database is asked only at the end, or when nothing moves.
    """
    began = moved = time.time()
    ran = 0
    which: dict[str, Any] = {"queues": queues} if queues else {}
    while True:
        before, ran = ran, sum([await worker.call("progress") for worker in crew])
        now = time.time()
        if ran > before:
            moved = now
        if ran >= count or now - moved > 1:
            await asyncio.sleep(LAST_COMMIT_SECONDS)
            asked = time.time()
            unfinished = await observer.call("unfinished", **which) - left
            if unfinished == 0:
                return time.time() if queues else asked
            if unfinished < 0 or now - moved > STALL_SECONDS:
                raise WrongResult(
                    f"{observer.system.name}: {ran} of {count} items ran, and the database"
                    f" holds {unfinished + left} instead of {left}"
                )
        remaining = (count - ran) * (now - began) / ran if ran else 0.05
        await asyncio.sleep(min(remaining / 2, 0.25) if ran < count else 0)


async def plain_drains(lab: Lab, *names: str) -> Runs:
    """The no-op drain of these systems, or of all. Each is measured once an invocation."""
    systems = [each for each in lab.systems if each.name in names or not names]
    lab.baseline |= await lab.interleave(
        {
            each.name: partial(drain, lab, lab.items(BACKLOG, None if each.rival else each), each)
            for each in systems
            if each.name not in lab.baseline
        }
    )
    return {each.name: lab.baseline[each.name] for each in systems}


async def own_drain(lab: Lab) -> Runs:
    """aioqueue's no-op drain, as the row `PLAIN`."""
    return {PLAIN: (await plain_drains(lab, OURS))[OURS]}


def _per_item(name: str, count: int, *costs: Cost) -> Sample:
    seconds = [cost.cpu for cost in costs if cost.cpu is not None]
    return {
        f"{name}_cpu": sum(seconds) / count * 1e6 if seconds else None,
        f"{name}_wal": sum(cost.wal for cost in costs) / count,
    }
