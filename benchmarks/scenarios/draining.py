"""Draining a backlog, beside the peers."""

from functools import partial

from benchmarks.backlog import drain, plain_drains
from benchmarks.lab import Lab, Trial
from benchmarks.results import BEST_PYTHON, Figure, Sample, Target, figure
from benchmarks.systems import AIOQUEUE

SLEEP = 0.01
NO_QUEUE = "no queue"


async def no_op(lab: Lab) -> list[Figure]:
    """Drain 200,000 items with a no-op handler, in one process."""
    targets = Target(">=", 5, "pgqueuer"), Target(">=", 6, BEST_PYTHON), Target(">=", 2, "graphile")
    return [figure("No-op drain", "items/s", await plain_drains(lab), "rate", *targets)]


async def cost(lab: Lab) -> list[Figure]:
    """What Postgres spends on an item of that drain, from its enqueue to its end."""
    runs, third = await plain_drains(lab), Target("<=", 1 / 3, "pgqueuer")
    return [
        figure("Postgres CPU for each item", "µs", runs, "life_cpu", third),
        figure("WAL for each item", "bytes", runs, "life_wal", third),
        figure("Postgres CPU for each item, drain alone", "µs", runs, "drain_cpu"),
        figure("WAL for each item, drain alone", "bytes", runs, "drain_wal"),
    ]


async def thousand_sleepers(lab: Lab) -> list[Figure]:
    """Drain with a handler that sleeps 10 ms, 1,000 at once."""
    runs = await lab.interleave(_sleepers(lab, 100_000, 1000))
    targets = Target(">=", 2, "graphile"), Target(">=", 4, BEST_PYTHON)
    return [figure("10 ms handler, 1,000 at once", "items/s", runs, "rate", *targets)]


async def hundred_sleepers(lab: Lab) -> list[Figure]:
    """Drain with a handler that sleeps 10 ms, 100 at once."""
    count = lab.items(20_000)

    async def bare() -> Sample:
        async with lab.fresh(AIOQUEUE, 1) as (_, [driver]):
            seconds = await driver.call("bare", count=count, sleep=SLEEP, concurrency=100)
        return {"items": count, "rate": count / seconds}

    runs = await lab.interleave(_sleepers(lab, 20_000, 100, peer_share=0.5) | {NO_QUEUE: bare})
    target = Target(">=", 0.95, NO_QUEUE)
    return [figure("10 ms handler, 100 at once", "items/s", runs, "rate", target)]


def _sleepers(lab: Lab, count: int, concurrency: int, peer_share: float = 0.8) -> dict[str, Trial]:
    """`peer_share` is roughly how much of its no-op pace a peer keeps."""
    return {
        system.name: partial(
            drain,
            lab,
            lab.items(count, system, peer_share),
            system,
            sleep=SLEEP,
            concurrency=concurrency,
        )
        for system in lab.systems
    }
