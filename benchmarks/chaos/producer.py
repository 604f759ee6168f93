"""A producer process: `producer NUMBER ITEMS SECONDS SEED` commits ITEMS, spread over SECONDS."""

import asyncio
import itertools
import os
import random
import sys
from collections import deque
from collections.abc import Iterator
from time import monotonic
from typing import Any

import asyncpg

import aioqueue
from benchmarks.chaos.ledger import Offer, Pen

# One round of transactions: the queue of each, and how many items it holds.
ROUND = [
    *[("plain", 250)] * 11,
    *[("ordered", 150)] * 4,
    *[("books", 50)] * 8,
    *[("children", 10)] * 10,
    ("tenants", 60),
    ("capped", 50),
    ("paced", 40),
]
KEYS = {"ordered": 50, "tenants": 2}
OUTAGES = (
    OSError,
    asyncpg.PostgresConnectionError,
    asyncpg.OperatorInterventionError,
    asyncpg.InterfaceError,
    asyncpg.InternalClientError,
    aioqueue.DatabaseUnavailable,
)


class Producer:
    """Its keys are its own, so the order of its commits is the order that they must run in."""

    def __init__(self, number: int, seed: int) -> None:
        self.app = aioqueue.App()
        self._name = os.environ["CHAOS_NAME"]
        self._pen = Pen(self._name)
        self._chance = random.Random(f"{seed} {number}")
        self._numbers = itertools.count(number * 10**8)
        self._recent: deque[tuple[int, int]] = deque(maxlen=30)
        """Committed items for children to wait for: each one's number, and its id."""
        self._connection: Any = None

    async def produce(self, quota: int, seconds: float) -> None:
        """Offer items until `quota` are known to be committed."""
        began, committed = monotonic(), 0
        for queue, size in self._transactions():
            if committed == quota:
                return
            await asyncio.sleep(began + seconds * committed / quota - monotonic())
            try:
                committed += await self._offer(queue, min(size, quota - committed))
            except OUTAGES:
                if self._connection is not None:
                    self._connection.terminate()
                await asyncio.sleep(0.1)

    def _transactions(self) -> Iterator[tuple[str, int]]:
        while True:
            yield from self._chance.sample(ROUND, len(ROUND))

    async def _offer(self, queue: str, size: int) -> int:
        if self._connection is None or self._connection.is_closed():
            self._connection = await asyncpg.connect(os.environ["AIOQUEUE_DSN"])
        chance, connection = self._chance, self._connection
        offer = Offer(queue, list(itertools.islice(self._numbers, size)))
        options: dict[str, Any] = {}
        if queue in KEYS:
            offer.keys = [f"{self._name}/{chance.randrange(KEYS[queue])}" for _ in offer.items]
            options["key"] = dict(zip(offer.items, offer.keys, strict=True)).get
        if queue == "children":
            offer.parents = [number for number, _ in self._recent]
            options["after"] = [id for _, id in self._recent]
        subject = offer.items[0]
        self._pen.write("offered", subject, queue, offer.items, offer.keys, offer.parents)

        way = chance.random()
        if way < 0.4:
            ids = await self.app.queue(queue).create_items(offer.items, **options)
        else:
            await connection.execute("begin")
            ids = await self.app.queue(queue).create_items(
                offer.items, connection=connection, **options
            )
            await asyncio.sleep(chance.random() / 50)  # later items commit first
            if way > 0.92:
                self._pen.write("rolled back", subject)
                await connection.execute("rollback")
                return 0
            await connection.execute("commit")
        self._pen.write("committed", subject)
        self._recent += list(zip(offer.items, ids, strict=True))[-5:]
        return size


async def main(number: int, quota: int, seconds: int, seed: int) -> None:
    """Open the app, say so, and produce."""
    producer = Producer(number, seed)
    async with producer.app:
        print("producing")
        await producer.produce(quota, seconds)


if __name__ == "__main__":
    asyncio.run(main(*map(int, sys.argv[1:])))
