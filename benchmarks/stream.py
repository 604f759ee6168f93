"""The trial behind the latency scenarios: a worker that runs while items arrive on a timetable."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass

from benchmarks.backlog import finish
from benchmarks.database import Database
from benchmarks.lab import Lab
from benchmarks.process import Process
from benchmarks.record import Record
from benchmarks.systems import System

START_UP_SECONDS = 0.5


@dataclass
class Stream:
    """An idle worker that expects `count` items, and producers to send them."""

    database: Database
    worker: Process
    producers: list[Process]
    count: int

    async def offer(self, rate: float, tick: float | None = None, count: int | None = None) -> None:
        """Send the items, or the first `count`: singly, or in one call a `tick`."""
        count = count or self.count
        await self.producers[0].call(
            "offer", count=count, rate=rate, tick=tick, timeout=count / rate + 60
        )

    async def waits(self) -> list[float]:
        """Check that every item ran once and is finished. Milliseconds to each one's start."""
        await finish(self.producers[0], [self.worker], self.count)
        record = await Record.collect([self.worker])
        record.check_each_ran_once()
        return [wait * 1000 for wait in record.waits]


@asynccontextmanager
async def stream(
    lab: Lab, system: System, count: int, producers: int = 1, timed: bool = True, idle: bool = False
) -> AsyncIterator[Stream]:
    """Start a worker on an empty queue."""
    async with lab.fresh(system, 1 + producers) as (database, [worker, *others]):
        await worker.call(
            "start", ledger={"count": count, "timed": timed}, concurrency=None, idle=idle
        )
        await asyncio.sleep(lab.seconds(START_UP_SECONDS))
        yield Stream(database, worker, others, count)
