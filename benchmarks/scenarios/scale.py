"""aioqueue against itself, as the backlog, the queues or the processes grow."""

import asyncio
import os
import sys
import time
from functools import partial

from benchmarks.backlog import BACKLOG, PLAIN, drain, own_drain
from benchmarks.errors import BenchmarkError, WrongResult
from benchmarks.lab import Lab
from benchmarks.process import Process
from benchmarks.results import Figure, Sample, Target, figure
from benchmarks.systems import AIOQUEUE, OURS, ROOT

MOST_OF_PLAIN = Target(">=", 0.85, PLAIN)


async def million(lab: Lab) -> list[Figure]:
    """Drain 1,000,000 items."""
    short = "100,000 items"
    runs = await lab.interleave(
        {
            OURS: partial(drain, lab, lab.items(1_000_000)),
            short: partial(drain, lab, lab.items(100_000)),
        }
    )
    return [
        figure("Drain of 1,000,000", "items/s", runs, "rate", Target(">=", 0.9, short)),
        figure("Peak memory, draining 1,000,000", "MB", runs, "memory", Target("<", 100)),
    ]


async def snapshot(lab: Lab) -> list[Figure]:
    """Drain 300,000 items beside an open REPEATABLE READ snapshot."""
    runs = await lab.interleave({OURS: partial(drain, lab, lab.items(300_000), snapshot=True)})
    runs |= await own_drain(lab)
    return [figure("Drain beside an old snapshot", "items/s", runs, "rate", MOST_OF_PLAIN)]


async def crowded(lab: Lab) -> list[Figure]:
    """Drain a queue that also holds 1,000,000 delayed items, or 50,000 running ones."""
    count, delayed, running = lab.items(BACKLOG), lab.items(1_000_000), lab.items(50_000)

    async def with_delayed(producer: Process) -> None:
        for _ in range(10):
            await producer.call("add", count=delayed // 10, delay=3600)
        await producer.call("fill", count=count)

    async def with_running(producer: Process) -> None:
        await producer.call("add", count=running)
        await producer.call("hold", count=running)
        await producer.call("fill", count=count)

    figures = []
    for title, fill, left in (
        ("Drain beside 1,000,000 delayed items", with_delayed, delayed),
        ("Drain beside 50,000 running items", with_running, running),
    ):
        runs = await lab.interleave({OURS: partial(drain, lab, count, fill=fill, left=left)})
        # The first claim is the one that has the most to pass over, so it counts here.
        runs |= await own_drain(lab)
        figures.append(figure(title, "items/s", runs, "cold_rate", MOST_OF_PLAIN))
    return figures


async def busy_queues(lab: Lab) -> list[Figure]:
    """Drain 200,000 items from 100 queues, in one process."""
    queues, each = _queues(100), lab.items(BACKLOG) // 100

    async def fill(producer: Process) -> None:
        for number, name in enumerate(queues):
            await producer.call("add", count=each, first=number * each, queue=name)

    trial = partial(drain, lab, each * 100, fill=fill, counted=list(queues), queues=queues)
    runs = await lab.interleave({OURS: trial}) | await own_drain(lab)
    return [figure("Drain of 100 queues", "items/s", runs, "rate", Target(">=", 0.7, PLAIN))]


async def idle_queues(lab: Lab) -> list[Figure]:
    """Serve 500 empty queues."""

    async def idle(queues: int) -> Sample:
        async with lab.fresh(AIOQUEUE, 1) as (database, [worker]):
            await worker.call("start", ledger={"count": 0}, concurrency=10, queues=_queues(queues))
            await asyncio.sleep(lab.seconds(2))
            backends = await database.clients()
            server, own, began = (
                await database.cost(backends),
                await worker.call("cpu"),
                time.time(),
            )
            await asyncio.sleep(lab.seconds(10))
            own, server = await worker.call("cpu") - own, await database.cost(backends) - server
            share = 100 / (time.time() - began)
            await worker.call("progress")  # fails if it has stopped
            return {
                "worker": own * share,
                "both": None if server.cpu is None else (own + server.cpu) * share,
                "connections": len(await database.clients()),
            }

    # Each run has a database and a process of its own and is idle, so they can share the wait.
    one, sizes = "one queue", [500] * lab.runs + [1] * lab.runs
    await lab.prepare(AIOQUEUE)
    samples = await asyncio.gather(*map(idle, sizes))
    runs = {OURS: samples[: lab.runs], one: samples[lab.runs :]}
    return [
        figure("500 idle queues, worker", "% of a core", runs, "worker", Target("<", 1)),
        figure("500 idle queues, worker and Postgres", "% of a core", runs, "both", Target("<", 1)),
        figure("500 idle queues", "connections", runs, "connections", Target("<=", 1, one)),
    ]


async def many_processes(lab: Lab) -> list[Figure]:
    """Drain one queue with 32 worker processes."""
    one, workers = "one process", 3 if lab.quick else 32

    async def crowd() -> Sample:
        sample = await drain(lab, lab.items(1_000_000), workers=workers, gated=True)
        if not lab.quick and (sample["busy_workers"] or 0) < workers * 0.75:
            raise WrongResult(f"only {sample['busy_workers']} of {workers} processes got items")
        return sample

    runs = await lab.interleave({OURS: crowd}) | {one: (await own_drain(lab))[PLAIN]}
    return [
        figure("32 processes: Postgres CPU an item", "µs", runs, "drain_cpu", Target("<=", 2, one)),
        figure("32 processes: WAL an item", "bytes", runs, "drain_wal", Target("<=", 2, one)),
        figure("32 processes: batch size", "items a transaction", runs, "batch"),
        figure("32 processes: drain", "items/s", runs, "rate"),
    ]


async def empty_cron(lab: Lab) -> list[Figure]:
    """Run the `cron` command on five empty queues."""
    command = sys.executable, "-m", "aioqueue", "cron", "--app", "benchmarks.drivers.empty_site:app"

    async def trial() -> Sample:
        began = time.time()
        cron = await asyncio.create_subprocess_exec(
            *command,
            stdout=asyncio.subprocess.DEVNULL,
            cwd=ROOT,
            env=os.environ | {"AIOQUEUE_DSN": database.dsn},
        )
        if code := await cron.wait():
            raise BenchmarkError(f"cron exited with {code}")
        return {"seconds": time.time() - began}

    async with lab.fresh(AIOQUEUE, 0) as (database, _):
        runs = await lab.interleave({OURS: trial})
    return [figure("cron on empty queues", "s", runs, "seconds", Target("<", 0.5))]


def _queues(count: int) -> dict[str, dict[str, object]]:
    return {f"queue_{number}": {} for number in range(count)}
