"""One queue's part in a run: when it starts items, when it stops, and why."""

import asyncio
import logging
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from math import inf
from time import monotonic

import anyio

from aioqueue._concurrency.hosted import Hosted
from aioqueue._engine.deadlines import Deadlines
from aioqueue._engine.feed import Feed
from aioqueue._engine.handler import Call, Handler
from aioqueue._engine.outage import Outage
from aioqueue._engine.outcome import meaning
from aioqueue._engine.quarantine import Quarantine
from aioqueue._engine.slots import Slots
from aioqueue._model.errors import SuspendQueue
from aioqueue._model.failure import summary
from aioqueue._model.report import Ended, QueueReport
from aioqueue._storage.store import Store

log = logging.getLogger("aioqueue")

_DEFAULT_SUSPENSION = 60
_LONGEST_OUTAGE = 60
_CLEAN_UP_SECONDS = 10


@dataclass(frozen=True, slots=True)
class Plan:
    """What a run is asked to do with one queue."""

    handler: Handler
    store: Store
    budget: float = inf
    grace: float = inf
    items_limit: float = inf


class Drain:
    """Takes its queue through budget, grace and wind-down, while its feed runs alongside."""

    def __init__(
        self,
        plan: Plan,
        outage: Outage,
        quarantine: Quarantine,
        deadlines: Deadlines,
        *,
        endless: bool,
        changed: Callable[["Drain", Counter[str] | None], None],
    ) -> None:
        definition = self.definition = plan.handler.definition
        self.plan = plan
        self.report = QueueReport(definition.title, plan.budget if plan.budget < inf else None)
        self._dismissed = False
        self._endless = endless
        self._outage = outage
        self._quarantine = quarantine
        self._changed = changed
        self._news = asyncio.Event()
        self._host: Hosted[Call] | None = None
        self._began = monotonic()
        self._deadlines = deadlines
        wake = asyncio.Event()
        self.slots = Slots(
            plan.handler,
            plan.store,
            quarantine,
            endless=endless,
            wake_feed=wake.set,
            wake_drain=self._news.set,
        )
        self.slots.starts_left = plan.items_limit
        self.feed = Feed(self.slots, plan.store.engine, outage, wake, self._exchanged)

    def dismiss(self) -> None:
        """End as empty. The run calls this once every queue is."""
        self._dismissed = True
        self._news.set()

    async def run(self) -> None:
        slots, feed, plan, deadlines = self.slots, self.feed, self.plan, self._deadlines
        self._began = monotonic()
        slots.last_start = self._began + plan.budget
        ended: Ended | None = None
        try:
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(feed.run)
                with deadlines.within(plan.budget):
                    ended = await self._work()
                if ended is None:
                    ended = self._why_cut_short()
                feed.seeking = False
                slots.close(halt=False)
                with deadlines.within(slots.last_start + plan.grace - monotonic(), after_stop=0):
                    await self._until(lambda: not slots.running)
                if slots.running:
                    ended = "stopped" if deadlines.stopping else "deadline"
                await self._wind_down()
                tasks.cancel_scope.cancel()
        finally:
            slots.close(halt=True)
            slots.interrupt("stop")
            slots.watchdog.stop()
            slots.outbox.held.clear()
            self._quarantine.review()
            self._outage.worked(feed)
        if ended != "empty":
            self.report.seconds = monotonic() - self._began
        self.report.running = 0
        self.report.ended = "error" if self.report.error and not self._endless else ended
        self._changed(self, None)

    async def _work(self) -> Ended:
        """Work in shifts: each runs from `setup` to a suspension."""
        slots, feed = self.slots, self.feed
        failures = 0
        while True:
            feed.status, feed.seeking = None, True
            if not self._endless or slots.halted:
                feed.poke()
            slots.halted = self._deadlines.stopping
            if ended := await self._unless_ended(lambda: feed.status == "due"):
                return ended
            feed.seeking = False

            if (error := await self._set_up()) is None:
                failures, self.report.error = 0, None
                feed.poke()
                if ended := await self._unless_ended(lambda: slots.suspension is not None):
                    return ended
                error, slots.suspension = slots.suspension, None
            slots.halted = True

            if isinstance(error, SuspendQueue):
                log.warning("queue %r is suspended: %r", self.definition.name, summary(error))
                delay = max(_DEFAULT_SUSPENSION if error.delay is None else error.delay, 0.1)
                comes_back = (
                    error.delay is not None and monotonic() + delay < slots.last_start < inf
                )
                if not (self._endless or comes_back):
                    return "suspended"
            else:
                self._record("could not start", error)
                if not self._endless:
                    return "error"
                failures += 1
                delay = min(0.5 * 2 ** min(failures, 10), 60)
            resume_at = monotonic() + delay
            await self._until(lambda: not slots.running)
            await self._tear_down()
            await asyncio.sleep(resume_at - monotonic())

    async def _set_up(self) -> BaseException | None:
        await self._tear_down()  # one is left only after a fault in the engine
        self._host = Hosted(self.plan.handler.open())
        try:
            with anyio.fail_after(self.definition.timeout):
                call = await self._host.value()
        except Exception as error:
            return meaning(error)
        if not self._deadlines.stopping:
            self.slots.call = call
        return None

    async def _tear_down(self) -> None:
        if self._host is not None:
            host, self._host = self._host, None
            # Shielded, so that the end of the budget does not cut a teardown short.
            with self._deadlines.within(self.definition.timeout or inf, after_stop=1, shield=True):
                if error := await host.close():
                    self._record("failed in teardown", error)

    async def _wind_down(self) -> None:
        """Cancel what still runs, tear the worker down, and write the last outcomes."""
        slots, feed = self.slots, self.feed
        slots.interrupt("stop" if self._deadlines.stopping else "deadline")
        with self._deadlines.within(_CLEAN_UP_SECONDS, after_stop=1):
            await self._until(lambda: not slots.running)
        # A thread cannot be cancelled: it keeps its lease, and its real outcome counts.
        if any(attempt.in_thread for attempt in slots.running):
            log.warning("waiting for threads of %r to finish", self.definition.name)
            await self._until(
                lambda: not any(a.in_thread or not a.interruption for a in slots.running)
            )
        for attempt in slots.running:
            log.error(
                "item %d of %r ignores cancellation; it runs again once its lease lapses",
                attempt.claims[0].id,
                self.definition.name,
            )
        await self._tear_down()
        patience = min(self.definition.lease_time, 30) + _CLEAN_UP_SECONDS
        with self._deadlines.within(patience, after_stop=2) as scope:
            await self._until(lambda: not (slots.outbox.pending or feed.unsettled))
        if scope.cancelled_caught:
            self.report.error = "some outcomes could not be written, so their items will run again"
            log.error("queue %r: %s", self.definition.name, self.report.error)

    async def _unless_ended(self, condition: Callable[[], bool]) -> Ended | None:
        await self._until(lambda: condition() or self._ending() is not None)
        return None if condition() else self._ending()

    def _ending(self) -> Ended | None:
        feed = self.feed
        if self._endless:
            return None
        if self._dismissed:
            return "empty"
        if self.slots.starts_left <= 0:
            return "limit"
        if feed.status == "paused":
            return "paused"
        if feed.throttled_until > self.slots.last_start:
            return "deadline"
        if self._outage.seconds > _LONGEST_OUTAGE:
            return self._why_cut_short()
        return None

    def _why_cut_short(self) -> Ended:
        if self._deadlines.stopping:
            return "stopped"
        if self._host is not None and self.slots.call is None and not self.slots.halted:
            log.warning("queue %r used its whole budget in setup", self.definition.name)
        if self._outage.affects(self.feed):
            self.report.error = str(self._outage.error)
            return "error"
        return "empty" if self.feed.empty else "deadline"

    def _exchanged(self, tally: Counter[str] | None) -> None:
        report = self.report
        for name, count in (tally or {}).items():
            setattr(report, name, getattr(report, name) + count)
        report.running = len(self.slots.running)
        if tally or not self.feed.empty or not report.seconds:
            report.seconds = monotonic() - self._began
        self._quarantine.review()
        self._changed(self, tally)
        if self.slots.call is None or not self._endless:
            self._news.set()

    def _record(self, what: str, error: BaseException | None) -> None:
        assert error is not None
        self.report.error = summary(error)
        log.error("queue %r %s", self.definition.name, what, exc_info=error)

    async def _until(self, condition: Callable[[], bool]) -> None:
        while not condition():
            self._news.clear()
            await self._news.wait()
