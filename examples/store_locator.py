"""Syncs stores to a remote locator: one login a run, each store in order, 20 calls a second.

python -m examples.store_locator
LOCATOR_DOWN=1 python -m aioqueue cron --app examples.store_locator:app
python -m aioqueue cron --app examples.store_locator:app
"""

import asyncio
import os
from dataclasses import dataclass

from aioqueue import App, QueueWorker, SuspendQueue

app = App()


@dataclass
class Listing:
    store_id: int
    listed: bool


@app.service
class Locator:
    """Stands in for the remote service's client. It is down while LOCATOR_DOWN is set."""

    async def log_in(self) -> None:
        print("logged in")

    async def send(self, listing: Listing) -> None:
        await asyncio.sleep(0.02)
        if os.environ.get("LOCATOR_DOWN"):
            raise ConnectionError("503 Service Unavailable")
        print(f"store {listing.store_id} is {'listed' if listing.listed else 'hidden'}")


@app.worker("store_listing", title="Store locator sync", cron_time=60, rate_limit=(20, 1))
class StoreListing(QueueWorker[Listing]):
    def __init__(self, locator: Locator) -> None:
        self.locator = locator

    async def setup(self) -> None:
        await self.locator.log_in()

    async def process_item(self, data: Listing) -> None:
        try:
            await self.locator.send(data)
        except ConnectionError as error:
            # No item is to blame, so none uses an attempt. The next cron run tries again.
            raise SuspendQueue(f"the locator is down: {error}") from error


async def main() -> None:
    changes = [Listing(7, True), Listing(8, True), Listing(7, False), Listing(9, True)]
    async with app:
        await app.queue(StoreListing).create_items(changes, key=lambda change: change.store_id)
    print(f"Enqueued {len(changes)} changes.")


if __name__ == "__main__":
    asyncio.run(main())
