# mypy: disable-error-code="import-not-found, untyped-decorator"
"""Awa, whose engine is in Rust, with Python handlers."""

import asyncio
import os
from typing import Any, ClassVar

import awa

from benchmarks.drivers.base import QUEUE, Driver, Payload, serve

# The view awa.jobs takes seconds over a few thousand jobs. Entries are append-only, and are
# pruned together with their completions.
UNFINISHED = """
    select (select count(*) from awa.ready_entries)
        - (select coalesce(sum(completed_count), 0) from awa.receipt_completion_batches)
        - (select count(*) from awa.done_entries where state = 'completed') as count
"""


class Awa(Driver):
    SETTINGS: ClassVar[dict[str, Any]] = {
        "concurrency": 1000,  # 4,000, or a second claimer, is no faster
        "claim_batch_size": 512,
        # Fewer, larger completions and no deadline for each job both speed up a drain.
        "environment": {"AWA_COMPLETION_SHARDS": "1", "AWA_COMPLETION_FLUSH_MS": "10"},
        "queue": {"deadline_duration_ms": 0},
        "pool": 10,
        "chunk": 5000,  # 20,000 is no faster
        "when_idle": {"environment": {}, "queue": {}},  # its defaults start a lone job sooner
    }

    async def connect(self, dsn: str, install: bool) -> None:
        self.client = awa.AsyncClient(dsn, max_connections=self.settings["pool"])
        if install:
            await self.client.migrate()
            await self.client.install_queue_storage()

    async def enqueue(self, data: Payload) -> None:
        await self.client.insert(data, queue=QUEUE)

    async def enqueue_many(self, data: list[Payload]) -> None:
        await self.client.enqueue_many_copy(data, queue=QUEUE)

    async def work(self, concurrency: int | None) -> None:
        @self.client.task(Payload, queue=QUEUE)
        async def handle(job: Any) -> None:
            data = job.args
            await self.ledger.handle(data.n, data.at)

        queue = {
            "name": QUEUE,
            "max_workers": concurrency or self.settings["concurrency"],
            "claim_batch_size": self.settings["claim_batch_size"],
            **self.settings["queue"],
        }
        os.environ.update(self.settings["environment"])
        await self.client.start([queue])
        await asyncio.Event().wait()

    async def unfinished(self) -> int:
        async with await self.client.transaction() as transaction:
            row = await transaction.fetch_one(UNFINISHED)
        return int(row["count"])


if __name__ == "__main__":
    serve(Awa())
