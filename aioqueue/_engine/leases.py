"""Renews leases from a thread of its own, so that a blocked event loop causes no duplicate."""

import asyncio
from collections.abc import Collection
from contextlib import suppress
from math import inf
from time import monotonic

import anyio

from aioqueue._concurrency.loop_thread import LoopThread
from aioqueue._engine.drain import Drain
from aioqueue._model.claim import Claim
from aioqueue._model.failure import summary
from aioqueue._storage.caller import Caller
from aioqueue._storage.exchange import renew
from aioqueue._storage.store import Store


class LeaseKeeper:
    """It copies the drains' sets before it reads them, and writes only fields of claims."""

    def __init__(self, store: Store, drains: Collection[Drain]) -> None:
        self._store = store
        self._drains = drains
        self._shortest = min((drain.definition.lease_time for drain in drains), default=inf)
        self._alerted: set[Drain] = set()
        self._thread: LoopThread | None = None
        self._wake = asyncio.Event()
        self._main = asyncio.get_running_loop()

    def start(self) -> None:
        if self._thread is None:
            self._wake = asyncio.Event()
            self._thread = LoopThread("aioqueue-leases")
            self._thread.submit(self._keep())

    def alert(self, drain: Drain) -> None:
        """Check all of a drain's claims now: one may have been cancelled or deleted."""
        if self._thread is not None and drain.slots.outbox.held:
            self._alerted.add(drain)
            self._thread.loop.call_soon_threadsafe(self._wake.set)

    async def stop(self) -> None:
        if (thread := self._thread) is not None:
            self._thread = None
            thread.stop()
            with anyio.move_on_after(1):
                while thread.thread.is_alive():
                    await asyncio.sleep(0.001)

    async def _keep(self) -> None:
        database = self._store.separate(timeout=min(max(self._shortest / 3, 1), 10))
        try:
            while True:
                with suppress(TimeoutError):
                    await asyncio.wait_for(self._wake.wait(), min(0.5, self._shortest / 8))
                self._wake.clear()
                try:
                    for drain in self._drains:
                        if claims := self._due(drain):
                            await self._renew(database, drain, claims)
                except Exception as error:
                    drain.slots.watchdog.renewal_error = summary(error)
        finally:
            await database.pool.close()

    def _due(self, drain: Drain) -> list[Claim]:
        everything = drain in self._alerted
        self._alerted.discard(drain)
        if not drain.slots.outbox.held:
            return []
        now, definition = monotonic(), drain.definition
        threaded: set[Claim] = set()
        given_up: set[Claim] = set()
        for attempt in drain.slots.running.copy():
            if attempt.in_thread:
                threaded.update(attempt.claims)
            elif now > attempt.deadline:
                given_up.update(attempt.claims)
        # Only a loop that hangs leaves these waiting, and another process can run them.
        given_up.update(claim for claim in drain.slots.waiting.copy() if now > claim.start_by)
        soon = inf if everything else now + definition.lease_time * 2 / 3
        return [
            claim
            for claim in drain.slots.outbox.held - given_up
            if (claim.until < soon or claim.progress is not claim.saved_progress)
            # A lapsed lease stays lapsed, since others may have acted on that.
            and (claim.until > now or claim in threaded)
        ]

    async def _renew(self, database: Caller, drain: Drain, claims: list[Claim]) -> None:
        lost = await renew(database, drain.definition.name, claims, drain.definition.lease_time)
        drain.slots.watchdog.renewal_error = None
        if lost:
            with suppress(RuntimeError):  # the loop has closed
                self._main.call_soon_threadsafe(drain.slots.watchdog.check)
