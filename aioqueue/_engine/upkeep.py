"""A run's chores on one database: its heartbeat, pruning and schedules. Any process may do them."""

import asyncio
import os
import socket
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from time import monotonic

import msgspec

from aioqueue._engine.drain import Drain
from aioqueue._engine.outage import Outage
from aioqueue._model.errors import AioqueueError
from aioqueue._model.schedule import Schedule
from aioqueue._storage.exchange import new_token
from aioqueue._storage.store import Store

_HEARTBEAT_SECONDS = 3
_PRUNE_SECONDS = 10


class Upkeep:
    def __init__(
        self,
        store: Store,
        kind: str,
        drains: Mapping[str, Drain],
        schedules: Sequence[Schedule],
        outage: Outage,
    ) -> None:
        self.unreported: defaultdict[str, Counter[str]] = defaultdict(Counter)
        self._database = store.engine
        self._identity = (new_token(), kind, socket.gethostname(), os.getpid())
        self._drains = drains
        self._schedules = schedules
        self._outage = outage
        self._reported = b""
        self._next_ticks: dict[Schedule, float] = {}

    async def run(self, delay: float) -> None:
        await asyncio.sleep(delay)
        next_beat = next_prune = 0.0
        while True:
            try:
                await self.tick()
                if monotonic() >= next_beat:
                    await self.heartbeat()
                    next_beat = monotonic() + _HEARTBEAT_SECONDS
                if monotonic() >= next_prune and not await self.prune():
                    next_prune = monotonic() + _PRUNE_SECONDS
            except AioqueueError as error:
                await asyncio.sleep(self._outage.failed(self, error))
            else:
                self._outage.worked(self)
                soonest = min(next_beat, next_prune, *self._next_ticks.values())
                await asyncio.sleep(soonest - monotonic())

    async def heartbeat(self, *, ended: bool = False) -> float:
        """Returns the server's time."""
        queues = msgspec.json.encode(
            {
                name: {"report": drain.report, "max_lag": drain.definition.max_lag}
                for name, drain in self._drains.items()
            }
        )
        # Never sent twice: a chart may lose a moment to an outage, but does not count it double.
        outcomes = [
            {"queue": name} | {column: tally[column] for column in ("done", "retried", "failed")}
            for name, tally in self.unreported.items()
        ]
        self.unreported.clear()
        now: float = await self._database.value(
            "heartbeat",
            *self._identity,
            ended,
            None if queues == self._reported else queues.decode(),
            msgspec.json.encode(outcomes).decode(),
        )
        self._reported = queues
        return now

    async def prune(self) -> bool:
        """True if more may be left."""
        return bool(await self._database.value("prune"))

    async def tick(self) -> None:
        """Enqueue for each schedule that is due. Missed ticks collapse into one."""
        for schedule in self._schedules:
            if monotonic() < self._next_ticks.get(schedule, 0):
                continue
            names = schedule.name, schedule.queue, schedule.expression, schedule.timezone
            seen = due = None
            while True:
                [(ticked, now)] = await self._database.rows(
                    "tick", *names, seen, due, schedule.data
                )
                if due is not None and ticked == seen:
                    break
                seen, due = ticked, schedule.next_after(ticked)
            # Checked each minute at least, in case a clock is set.
            self._next_ticks[schedule] = monotonic() + min((due - now).total_seconds(), 60)
