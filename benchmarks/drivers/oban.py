# mypy: disable-error-code="import-not-found, untyped-decorator"
"""Oban for Python, on psycopg's C implementation."""

import asyncio
from typing import Any, ClassVar

import oban
import oban.schema
from psycopg_pool import AsyncConnectionPool

from benchmarks.drivers.base import QUEUE, Driver, Payload, serve


class Oban(Driver):
    SETTINGS: ClassVar[dict[str, Any]] = {
        "concurrency": 1000,  # 250 is as fast
        "debounce_interval": 0.001,  # 0 starts a lone job no sooner
        "pool": 10,
        "autocommit": True,  # saves two round trips on a single enqueue
        "chunk": 1000,
    }

    async def connect(self, dsn: str, install: bool) -> None:
        options = {"autocommit": self.settings["autocommit"]}
        self.pool = AsyncConnectionPool(
            dsn, min_size=self.settings["pool"], kwargs=options, open=False
        )
        await self.pool.open(wait=True)
        if install:
            await oban.schema.install(self.pool)
        self.client = oban.Oban(pool=self.pool)

        @oban.worker(queue=QUEUE)
        class Handler:
            async def process(_, job: Any) -> None:
                await self.ledger.handle(job.args["n"], job.args["at"])

        self.handler: Any = Handler

    async def enqueue(self, data: Payload) -> None:
        await self.client.enqueue(self.handler.new(vars(data)))

    async def enqueue_many(self, data: list[Payload]) -> None:
        jobs = [self.handler.new(vars(each)) for each in data]
        # Under autocommit alone it would commit each row, at half the rate.
        async with self.pool.connection() as connection, connection.transaction():
            await self.client.enqueue_many(jobs, conn=connection)

    async def work(self, concurrency: int | None) -> None:
        queue = {
            "limit": concurrency or self.settings["concurrency"],
            "debounce_interval": self.settings["debounce_interval"],
        }
        async with oban.Oban(pool=self.pool, queues={QUEUE: queue}):
            await asyncio.Event().wait()

    async def unfinished(self) -> int:
        async with self.pool.connection() as connection:
            rows = await connection.execute(
                "select count(*) from oban_jobs where state <> 'completed'"
            )
            return sum(count for (count,) in await rows.fetchall())


if __name__ == "__main__":
    serve(Oban())
