"""aioqueue, through its public API, with every safety option at its default."""

import asyncio
import time
from typing import Any, ClassVar

import asyncpg

from aioqueue import App, BatchWorker
from benchmarks.drivers.base import QUEUE, Driver, Payload, payload, serve
from benchmarks.drivers.ledger import Ledger

LATE_TRANSACTIONS_A_SECOND = 10


class Aioqueue(Driver):
    SETTINGS: ClassVar[dict[str, Any]] = {
        "concurrency": 100,
        "chunk": 10_000,
    }

    async def connect(self, dsn: str, install: bool) -> None:
        self.dsn = dsn
        self.app = await App(dsn).__aenter__()
        self.queue = self.app.queue(QUEUE, Payload)
        if install:
            await self.app.migrate()
        await self.queue.number_of_items()  # connects, as the peers' pools do on opening

    async def enqueue(self, data: Payload) -> None:
        await self.queue.create_item(data)

    async def enqueue_many(self, data: list[Payload]) -> None:
        await self.queue.create_items(data)

    async def work(self, concurrency: int | None, queues: dict[str, Any] | None = None) -> None:
        """Serve `queues`, a mapping of names to worker options."""
        ledger = self.ledger

        async def handle(data: Payload) -> None:
            await ledger.handle(data.n, data.at)

        class HandleMany(BatchWorker[Payload]):
            async def process_items(self, data: list[Payload]) -> None:
                for each in data:
                    await ledger.handle(each.n, each.at)

        for name, options in (queues or {QUEUE: {}}).items():
            options = {"concurrency": concurrency or self.settings["concurrency"], **options}
            self.app.worker(name, **options)(HandleMany if "batch_size" in options else handle)
        async with self.app.working():
            await asyncio.Event().wait()

    async def unfinished(self, queues: list[str] | None = None) -> int:
        names = queues or [QUEUE]
        return sum(await asyncio.gather(*(self.app.queue(n).number_of_items() for n in names)))

    # What follows serves the scenarios that have no peer.

    async def add(
        self,
        count: int,
        first: int | None = None,
        queue: str = QUEUE,
        keys: int = 0,
        unique: bool = False,
        after_last: bool = False,
        **options: Any,
    ) -> float:
        """Enqueue items numbered from `first`, or else ones that must never run: the seconds.

        They are spread over `keys` keys; `after_last` makes them wait for the previous call's.
        """
        if keys:
            options["key"] = lambda data: data.n % keys
        if unique:
            options["unique_key"] = lambda data: str(data.at)
        if after_last:
            options["after"] = self.last_ids
        began = time.time()
        data = (payload(-1 if first is None else first + i, began + i) for i in range(count))
        self.last_ids: list[int] = await self.app.queue(queue, Payload).create_items(
            data, **options
        )
        return time.time() - began

    async def hold(self, count: int) -> None:
        """Claim `count` items for an hour."""
        while count:
            claimed = await self.queue.claim_items(min(count, 1000), lease_time=3600)
            if not claimed:
                raise RuntimeError(f"{count} items could not be claimed")
            count -= len(claimed)

    async def pause(self) -> None:
        await self.queue.pause()

    async def resume(self) -> None:
        await self.queue.resume()

    async def offer_late(self, first: int, count: int, rate: float, delay: float) -> None:
        """Enqueue in transactions that commit `delay` late, stamped with that time."""

        async def commit_late(numbers: range) -> None:
            async with pool.acquire() as connection, connection.transaction():
                at = time.time() + delay
                data = [payload(n, at) for n in numbers]
                await self.queue.create_items(data, connection=connection)
                await asyncio.sleep(at - time.time())

        size, began = max(1, round(rate / LATE_TRANSACTIONS_A_SECOND)), time.time()
        async with asyncpg.create_pool(self.dsn) as pool, asyncio.TaskGroup() as calls:
            for sent in range(0, count, size):
                await asyncio.sleep(began + sent / rate - time.time())
                calls.create_task(commit_late(range(first + sent, first + min(count, sent + size))))

    async def bare(self, count: int, sleep: float, concurrency: int) -> float:
        """Run the handler `count` times with no queue, `concurrency` at once: the seconds."""
        ledger, numbers, began = Ledger(count, sleep), iter(range(count)), time.time()

        async def slot() -> None:
            for n in numbers:
                await ledger.handle(n, began)

        await asyncio.gather(*(slot() for _ in range(concurrency)))
        return time.time() - began

    async def cpu(self) -> float:
        """This process's CPU seconds."""
        return time.process_time()


if __name__ == "__main__":
    serve(Aioqueue())
