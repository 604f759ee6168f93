"""Tells a database's drains when there is work: at once by NOTIFY, and surely by polling."""

import asyncio
from collections.abc import Mapping
from math import inf

import anyio

from aioqueue._engine.drain import Drain
from aioqueue._engine.leases import LeaseKeeper
from aioqueue._engine.outage import Outage
from aioqueue._model.errors import AioqueueError
from aioqueue._storage.listener import listen
from aioqueue._storage.store import Store

_POLL_SECONDS = 1.0
_BUSY_POLL_SECONDS = 3.0
"""At least, for a queue with a backlog, where a scan costs most and only finds stragglers."""
_LONGEST_REST = 10.0
_REST_FACTOR = 20
"""Polls scan from the head, which is slow beside an old transaction; they get 5% of the time."""


class Watcher:
    def __init__(
        self, store: Store, drains: Mapping[str, Drain], keeper: LeaseKeeper, outage: Outage
    ) -> None:
        self._store = store
        self._drains = drains
        self._keeper = keeper
        self._outage = outage
        self._loop = asyncio.get_running_loop()
        self._next_poll = inf
        self._next_full_poll = 0.0
        self._sleeping: anyio.CancelScope | None = None

    async def run(self, since: float | None) -> None:
        if since is not None:
            await asyncio.sleep(0.1)  # most cron runs are over by then
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(listen, self._store, self._due, self._alert, self._catch_up)
            while True:
                self._next_poll = self._loop.time() + _POLL_SECONDS
                try:
                    cost = await self._poll(since)
                except AioqueueError as error:
                    await asyncio.sleep(self._outage.failed(self, error))
                    continue
                self._outage.worked(self)
                await asyncio.sleep(min(max(cost * _REST_FACTOR, 0.005), _LONGEST_REST))
                with anyio.CancelScope(deadline=self._next_poll) as self._sleeping:
                    await anyio.sleep_forever()
                self._sleeping = None

    async def _poll(self, since: float | None) -> float:
        """Returns the seconds that it took the server."""
        now = self._loop.time()
        if everything := now >= self._next_full_poll:
            self._next_full_poll = now + _BUSY_POLL_SECONDS
        names = [
            name
            for name, drain in self._drains.items()
            if drain.report.ended is None and (everything or drain.feed.status != "more")
        ]
        *firsts, last = await self._store.engine.rows("poll", names, since)
        for name, priority, at, id, wait in firsts:
            if wait > 0:
                self._poll_in(wait)
                continue
            feed = self._drains[name].feed
            if priority is not None:
                feed.position.found(priority, at, id)
            feed.poke()
        for drain in self._drains.values():
            if drain.slots.waiting:
                drain.feed.poke()  # a batch that is filling must hear of a pause, hint or no hint
        cost: float = last["wait"]
        if everything and self._next_full_poll:
            # Many processes on one backlog would each spend their share on the same scan.
            self._next_full_poll = max(self._next_full_poll, now + min(cost * 500, _LONGEST_REST))
        return cost

    def _poll_in(self, seconds: float) -> None:
        if (at := self._loop.time() + seconds) < self._next_poll:
            self._next_poll = at
            if self._sleeping is not None:
                self._sleeping.deadline = at

    def _poll_everything(self) -> None:
        self._next_full_poll = 0
        self._poll_in(0)

    def _catch_up(self) -> None:
        """Make up for what was sent while nobody listened."""
        self._poll_everything()
        for drain in self._drains.values():
            self._keeper.alert(drain)

    def _due(self, name: str, at: float, wait: float) -> None:
        if (drain := self._drains.get(name)) is not None:
            if wait > 0:
                self._poll_in(wait)
                return
            if not drain.feed.position.heard(at):
                self._poll_everything()
            drain.feed.poke()

    def _alert(self, name: str) -> None:
        if (drain := self._drains.get(name)) is not None:
            drain.slots.give_back()
            drain.feed.poke()
            self._keeper.alert(drain)
