"""Flow control: keys, batches, kept results, dependencies and limits."""

from functools import partial
from operator import gt
from statistics import linear_regression
from typing import Any

from benchmarks.backlog import BACKLOG, PLAIN, drain, own_drain, plain_drains
from benchmarks.drivers.base import QUEUE
from benchmarks.errors import WrongResult
from benchmarks.lab import Lab
from benchmarks.process import Process
from benchmarks.record import Record
from benchmarks.results import Figure, Runs, Sample, Target, figure
from benchmarks.systems import OURS

IDLE_WORKERS: dict[str, dict[str, Any]] = {
    "tenants": {"key_concurrency": 4},
    "limited": {"global_concurrency": 5},
    "throttled": {"rate_limit": (100, 1)},
    "batched": {"batch_size": 100, "batch_wait": 0.1},
    "kept": {"keep_done": 60},
}


async def beside_flow(lab: Lab) -> list[Figure]:
    """Drain a plain queue beside keyed, unique and dependent items and flow-control workers."""
    count, others = lab.items(BACKLOG), lab.items(10_000)

    async def fill(producer: Process) -> None:
        await producer.call("add", count=others, first=0, queue="keyed", keys=others // 10)
        await producer.call("add", count=others, queue="unique", unique=True)
        await producer.call("add", count=2, queue="parents")
        await producer.call("add", count=others, queue="dependent", after_last=True)
        await producer.call("fill", count=count)

    # The margin is less than a machine drifts in minutes, so the plain drain is measured afresh.
    beside = partial(drain, lab, count, fill=fill, queues={QUEUE: {}} | IDLE_WORKERS)
    runs = await lab.interleave({OURS: beside, PLAIN: partial(drain, lab, count)})
    target = Target(">=", 0.95, PLAIN)
    return [figure("Plain drain beside flow control", "items/s", runs, "rate", target)]


async def keys(lab: Lab) -> list[Figure]:
    """Drain over 10,000 ordered keys, also with 100,000 items blocked behind one more."""
    count, spread, blocked = lab.items(100_000), lab.items(10_000), lab.items(100_000)

    async def fill(producer: Process) -> None:
        await producer.call("add", count=count, first=0, keys=spread)

    async def fill_behind_blocked(producer: Process) -> None:
        await producer.call("add", count=blocked + 1, key="stuck")
        await producer.call("hold", count=1)
        await fill(producer)

    def check_order(record: Record) -> Sample:
        if early := sum(map(gt, record.starts, record.starts[spread:])):
            raise WrongResult(f"{early} items started before the one ahead of them in their key")
        return {}

    trial, free = partial(drain, lab, count, inspect=check_order), "none blocked"
    runs = await lab.interleave(
        {
            free: partial(trial, fill=fill),
            OURS: partial(trial, fill=fill_behind_blocked, left=blocked + 1),
        }
    )
    compared = {OURS: runs[free]} | await plain_drains(lab, "pgqueuer")
    return [
        figure("10,000 ordered keys", "items/s", compared, "rate", Target(">=", 2, "pgqueuer")),
        figure("Keys beside 100,000 blocked", "items/s", runs, "rate", Target(">=", 0.8, free)),
    ]


async def batch(lab: Lab) -> list[Figure]:
    """Drain with a batch worker."""
    runs = await _with_options(lab, batch_size=100, concurrency=10) | await own_drain(lab)
    return [figure("Batch worker", "items/s", runs, "rate", Target(">=", 1, PLAIN))]


async def keep_done(lab: Lab) -> list[Figure]:
    """Drain, keeping the finished items."""
    runs = await _with_options(lab, keep_done=3600) | await plain_drains(lab, "pgqueuer")
    return [figure("Drain with keep_done", "items/s", runs, "rate", Target(">=", 3, "pgqueuer"))]


async def fan_in(lab: Lab) -> list[Figure]:
    """Enqueue one item that waits for 100,000 others, and drain them all."""

    async def trial(parents: int) -> Sample:
        linking = 0.0

        async def fill(producer: Process) -> None:
            nonlocal linking
            await producer.call("add", count=parents, first=0)
            linking = await producer.call("add", count=1, first=parents, after_last=True)

        def check_last(record: Record) -> Sample:
            if record.starts[-1] < max(record.starts):
                raise WrongResult("an item started before those that it waits for")
            return {}

        sample = await drain(lab, parents + 1, fill=fill, inspect=check_last)
        return {"items": parents, "each": (linking + (sample["seconds"] or 0)) / parents * 1e6}

    few = "25,000 items"
    runs = await lab.interleave(
        {OURS: partial(trial, lab.items(100_000)), few: partial(trial, lab.items(25_000))}
    )
    # In proportion gives 1, and quadratic 4.
    return [figure("Fan-in over 100,000, an item", "µs", runs, "each", Target("<=", 1.3, few))]


async def rate_limit(lab: Lab) -> list[Figure]:
    """Drain under a limit of 1,000 a second, with three processes."""

    def delivered(record: Record) -> Sample:
        starts = sorted(start - record.first for start in record.starts)
        return {"delivered": 1 / linear_regression(range(len(starts)), starts).slope}

    count, queues = round(1000 * lab.seconds(3)), {QUEUE: {"rate_limit": (1000, 1)}}
    trial = partial(drain, lab, count, workers=3, inspect=delivered, queues=queues)
    runs = await lab.interleave({OURS: trial})
    # Half a percent above the limit is the error of timing starts over three seconds.
    targets = Target(">=", 950), Target("<=", 1005)
    return [figure("Rate limit of 1,000 a second", "items/s", runs, "delivered", *targets)]


async def _with_options(lab: Lab, **options: object) -> Runs:
    trial = partial(drain, lab, lab.items(BACKLOG), queues={QUEUE: options})
    return await lab.interleave({OURS: trial})
