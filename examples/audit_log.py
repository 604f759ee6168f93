"""An audit log: who did what, and when. Events are written in batches, exactly once.

python -m examples.audit_log
python -m aioqueue cron --app examples.audit_log:app
"""

import asyncio
import logging
import sys
from collections.abc import AsyncIterator
from dataclasses import astuple, dataclass, field
from datetime import UTC, datetime
from typing import Annotated

import asyncpg

from aioqueue import App, BatchWorker, complete

app = App()

AuditChannel = Annotated[logging.Logger, "audit"]


@dataclass
class Event:
    who: str
    what: str
    when: datetime = field(default_factory=lambda: datetime.now(UTC))


@app.service
def audit_channel() -> AuditChannel:
    channel = logging.Logger("audit")
    channel.addHandler(logging.StreamHandler(sys.stdout))
    return channel


@app.service
async def database(app: App) -> AsyncIterator[asyncpg.Pool]:
    async with asyncpg.create_pool(app.dsn(), min_size=1) as pool:
        yield pool


@app.worker("audit_log", title="Audit log", batch_size=500)
class AuditLog(BatchWorker[Event]):
    def __init__(self, pool: asyncpg.Pool, channel: AuditChannel) -> None:
        self.pool = pool
        self.channel = channel

    async def setup(self) -> None:
        await self.pool.execute(
            "create table if not exists audit_log (who text, what text, at timestamptz)"
        )

    async def process_items(self, data: list[Event]) -> None:
        async with self.pool.acquire() as connection, connection.transaction():
            await connection.copy_records_to_table("audit_log", records=map(astuple, data))
            # The rows commit together with the removal of the items, or not at all.
            await complete(connection=connection)
        for event in data:
            self.channel.info("%s  %s %s", f"{event.when:%F %T %Z}", event.who, event.what)


async def main() -> None:
    events = [
        Event("editor", "created the page 'About us'"),
        Event("editor", "published the page 'About us'"),
        Event("admin", "changed the site's name"),
    ]
    async with app:
        ids = await app.queue(AuditLog).create_items(events)
    print(f"Enqueued {len(ids)} events.")


if __name__ == "__main__":
    asyncio.run(main())
