"""Enqueueing, and the time from an enqueue to its start, beside the peers."""

from statistics import median
from typing import Any

from benchmarks.backlog import BACKLOG
from benchmarks.errors import WrongResult
from benchmarks.lab import Lab
from benchmarks.process import Process
from benchmarks.record import percentile
from benchmarks.results import BEST_PEER, BEST_PYTHON, Figure, Sample, Target, figure
from benchmarks.stream import stream
from benchmarks.systems import System

IDLE_RATE = 100
WARM_UP_ITEMS = 20


async def bulk(lab: Lab) -> list[Figure]:
    """Enqueue in bulk, one call after another."""

    async def trial(system: System) -> Sample:
        async with lab.fresh(system, 1) as (_, [producer]):
            return await _stored(
                producer, "fill", count=lab.items(BACKLOG), seconds=lab.seconds(1.5)
            )

    targets = Target(">=", 3, "pgqueuer"), Target(">=", 2.5, BEST_PEER)
    return [figure("Bulk enqueue", "items/s", await lab.compare(trial), "rate", *targets)]


async def single(lab: Lab) -> list[Figure]:
    """Enqueue one item a call, from 32 tasks and from one."""

    async def trial(system: System) -> Sample:
        async with lab.fresh(system, 1) as (_, [producer]):
            await _stored(producer, "produce", tasks=32, seconds=lab.seconds(0.2))  # fills pools
            many = await _stored(producer, "produce", tasks=32, seconds=lab.seconds(0.8))
            one = await _stored(producer, "produce", tasks=1, seconds=lab.seconds(0.6))
        return {"many": many["rate"], "one": one["rate"]}

    runs = await lab.compare(trial)
    return [
        figure("32 tasks enqueueing singly", "items/s", runs, "many", Target(">=", 8, BEST_PYTHON)),
        figure(
            "One task enqueueing singly", "items/s", runs, "one", Target(">=", 1.5, BEST_PYTHON)
        ),
    ]


async def latency(lab: Lab) -> list[Figure]:
    """Time from the enqueue call to the handler's start in another process, on an idle queue."""
    count = round(IDLE_RATE * lab.seconds(2))

    async def trial(system: System) -> Sample:
        async with stream(lab, system, WARM_UP_ITEMS + count, idle=True) as items:
            await items.offer(IDLE_RATE)
            waits = (await items.waits())[WARM_UP_ITEMS:]
        return {"items": count, "median": median(waits), "p99": percentile(waits, 0.99)}

    runs, lead = await lab.compare(trial), Target("<=", 0.7, BEST_PYTHON)
    return [
        figure("Enqueue to start, median", "ms", runs, "median", Target("<", 1, "pgqueuer"), lead),
        figure("Enqueue to start, p99", "ms", runs, "p99", lead),
    ]


async def _stored(producer: Process, method: str, **arguments: Any) -> Sample:
    """Enqueue, and check that the database holds all that was sent."""
    before = await producer.call("unfinished")
    sent, seconds = await producer.call(method, **arguments)
    if (stored := await producer.call("unfinished") - before) != sent:
        raise WrongResult(f"{producer.system.name}: {sent} items were sent, and {stored} stored")
    return {"items": sent, "rate": sent / seconds}
