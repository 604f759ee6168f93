"""The one timer behind all of a queue's timeouts and lapsed leases."""

import asyncio
import logging
from collections.abc import Callable, Collection
from math import inf
from time import monotonic

from aioqueue._engine.attempt import Attempt
from aioqueue._workers.definition import WorkerDefinition

log = logging.getLogger("aioqueue")


class Watchdog:
    def __init__(
        self, definition: WorkerDefinition, running: Collection[Attempt], wake: Callable[[], None]
    ) -> None:
        self.timer: asyncio.TimerHandle | None = None
        self.overdue = False
        """A thread has outlived its lease, so a claim might take its item a second time."""
        self.renewal_error: str | None = None
        self._queue = definition.name
        self._running = running
        self._wake = wake
        self._interval = min(0.5, definition.lease_time / 6, definition.timeout or inf)

    def start(self, delay: float = inf) -> None:
        delay = max(min(delay, self._interval), 0.01)
        self.timer = asyncio.get_running_loop().call_later(delay, self.check)

    def stop(self) -> None:
        if self.timer is not None:
            self.timer.cancel()
            self.timer = None

    def check(self) -> None:
        self.stop()
        now, soonest, overdue = monotonic(), inf, False
        for attempt in self._running:
            lapsed = [c for c in attempt.claims if (c.lost or now > c.until) and not c.completing]
            overdue |= attempt.in_thread and any(not claim.lost for claim in lapsed)
            if now >= attempt.deadline:
                attempt.interrupt("timeout")
            elif not lapsed:
                soonest = min(soonest, attempt.deadline)
            elif not attempt.interruption:
                attempt.interrupt("lost")
                if now > lapsed[0].until:
                    log.warning(
                        "item %d of %r lost its lease and will run again: %s",
                        lapsed[0].id,
                        self._queue,
                        self.renewal_error or "this process stood still for too long",
                    )
        if overdue != self.overdue:
            self.overdue = overdue
            self._wake()
        if self._running:
            self.start(soonest - now)
