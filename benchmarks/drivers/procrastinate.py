# mypy: disable-error-code="import-not-found, untyped-decorator"
"""Procrastinate, on psycopg's C implementation."""

from typing import Any, ClassVar

from procrastinate import App, PsycopgConnector
from psycopg_pool import AsyncConnectionPool

from benchmarks.drivers.base import QUEUE, Driver, Payload, serve


class Procrastinate(Driver):
    SETTINGS: ClassVar[dict[str, Any]] = {
        "concurrency": 8,  # it fetches one job a query, so 30 is no faster
        "delete_jobs": "successful",  # faster than keeping them
        "pool": 10,
        "autocommit": True,  # saves two round trips a query
        "chunk": 2000,  # 10,000 is no faster
    }

    async def connect(self, dsn: str, install: bool) -> None:
        connector = PsycopgConnector(
            conninfo=dsn,
            min_size=self.settings["pool"],
            max_size=self.settings["pool"],
            configure=lambda connection: connection.set_autocommit(self.settings["autocommit"]),
            pool_factory=lambda check, **options: AsyncConnectionPool(**options),  # no pings
        )
        self.app = App(connector=connector)

        @self.app.task(name="handle", queue=QUEUE)
        async def handle(n: int, at: float, email: str) -> None:
            await self.ledger.handle(n, at)

        self.task = handle
        await self.app.open_async()
        if install:
            await self.app.schema_manager.apply_schema_async()

    async def enqueue(self, data: Payload) -> None:
        await self.task.defer_async(**vars(data))

    async def enqueue_many(self, data: list[Payload]) -> None:
        await self.task.batch_defer_async(*map(vars, data))

    async def work(self, concurrency: int | None) -> None:
        await self.app.run_worker_async(
            concurrency=concurrency or self.settings["concurrency"],
            delete_jobs=self.settings["delete_jobs"],
            install_signal_handlers=False,
        )

    async def unfinished(self) -> int:
        row = await self.app.connector.execute_query_one_async(
            "select count(*) from procrastinate_jobs where status <> 'succeeded'"
        )
        return int(row["count"])


if __name__ == "__main__":
    # It warns about an app made in `__main__`, which matters only for tasks found by import.
    from benchmarks.drivers import procrastinate

    serve(procrastinate.Procrastinate())
