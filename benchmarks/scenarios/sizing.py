"""What a server must provide for aioqueue. These have no targets."""

from functools import partial

from benchmarks.lab import Lab
from benchmarks.results import Figure, Sample, figure
from benchmarks.stream import stream
from benchmarks.systems import AIOQUEUE, OURS


async def footprint(lab: Lab) -> list[Figure]:
    """Disk for a waiting item, and what a steady stream of single enqueues costs Postgres."""

    async def waiting() -> Sample:
        count = lab.items(100_000)
        async with lab.fresh(AIOQUEUE, 1) as (database, [producer]):
            empty = sum(await database.sizes())
            await producer.call("fill", count=count)
            return {"items": count, "disk": (sum(await database.sizes()) - empty) * 1e6 / count}

    async def steady(rate: int) -> Sample:
        count = round(rate * lab.seconds(2))
        async with stream(lab, AIOQUEUE, count) as items:
            before = await items.database.cost()
            await items.offer(rate)
            spent = await items.database.cost() - before
            connections = len(await items.database.clients())
            await items.waits()
        return {
            "items": count,
            "cpu": spent.cpu and spent.cpu * 1e6 / count,
            "wal": spent.wal / count,
            "connections": connections,
        }

    disk = await lab.interleave({OURS: waiting})
    runs = await lab.interleave(
        {f"{n:,} a second": partial(steady, n) for n in (200, 2000, 20_000)}
    )
    return [
        figure("Disk for a waiting item", "bytes", disk, "disk"),
        figure("Steady stream: Postgres CPU an item", "µs", runs, "cpu"),
        figure("Steady stream: WAL an item", "bytes", runs, "wal"),
        figure("Steady stream: a producer and a worker", "connections", runs, "connections"),
    ]
