# mypy: disable-error-code="import-not-found, untyped-decorator"
"""PgQueuer, on asyncpg."""

from typing import Any, ClassVar

import asyncpg
import orjson
from pgqueuer import AsyncpgPoolDriver, Job, Queries, QueueManager

from benchmarks.drivers.base import QUEUE, Driver, Payload, serve


class PgQueuer(Driver):
    SETTINGS: ClassVar[dict[str, Any]] = {
        "batch_size": 1000,  # 200 is slower, and 4,000 no faster
        "batches_in_limit": 4,  # refills sooner than 2, the least that it allows
        "pool": 10,  # a connection of the worker's own is no faster
        "chunk": 2000,  # 20,000 is slower
        "when_idle": {"batch_size": 10},  # starts a lone job sooner
    }

    async def connect(self, dsn: str, install: bool) -> None:
        async def keep_session(_: object) -> None:
            """Skip the pool's reset query, which costs a round trip a call."""

        size = self.settings["pool"]
        self.pool = await asyncpg.create_pool(dsn, min_size=1, max_size=size, reset=keep_session)
        self.queries = Queries(AsyncpgPoolDriver(self.pool))
        if install:
            await self.queries.install()

    async def enqueue(self, data: Payload) -> None:
        await self.queries.enqueue(QUEUE, orjson.dumps(data))

    async def enqueue_many(self, data: list[Payload]) -> None:
        count = len(data)
        await self.queries.enqueue([QUEUE] * count, list(map(orjson.dumps, data)), [0] * count)

    async def work(self, concurrency: int | None) -> None:
        manager = QueueManager(self.queries)

        @manager.entrypoint(QUEUE)
        async def handle(job: Job) -> None:
            data = orjson.loads(job.payload)
            await self.ledger.handle(data["n"], data["at"])

        batch_size = self.settings["batch_size"]
        if concurrency:
            batch_size = concurrency // self.settings["batches_in_limit"]
        await manager.run(batch_size=batch_size, max_concurrent_tasks=concurrency)

    async def unfinished(self) -> int:
        return int(await self.pool.fetchval("select count(*) from pgqueuer"))


if __name__ == "__main__":
    serve(PgQueuer())
