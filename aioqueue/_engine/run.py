"""One call of `cron`, `run` or `working`."""

import asyncio
import logging
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from contextvars import Context
from time import monotonic
from typing import Literal

import anyio

from aioqueue._engine.attempt import Attempt
from aioqueue._engine.deadlines import Deadlines
from aioqueue._engine.drain import Drain, Plan
from aioqueue._engine.leases import LeaseKeeper
from aioqueue._engine.outage import Outage
from aioqueue._engine.quarantine import Quarantine
from aioqueue._engine.upkeep import Upkeep
from aioqueue._engine.watcher import Watcher
from aioqueue._model.errors import AioqueueError
from aioqueue._model.report import Report
from aioqueue._model.schedule import Schedule
from aioqueue._storage.store import Store

log = logging.getLogger("aioqueue")

Kind = Literal["cron", "run", "work"]


class Site:
    """What the drains on one database share, so that connections do not grow with queues."""

    def __init__(
        self,
        store: Store,
        kind: Kind,
        drains: Mapping[str, Drain],
        schedules: Sequence[Schedule],
        outage: Outage,
    ) -> None:
        self.drains = drains
        self.outage = outage
        self.keeper = LeaseKeeper(store, drains.values())
        self.watcher = Watcher(store, drains, self.keeper, outage)
        self.upkeep = Upkeep(store, kind, drains, schedules, outage)


class Run:
    """Starts at once, in a task of its own, so that any task may stop it or wait for it."""

    def __init__(
        self,
        kind: Kind,
        plans: Sequence[Plan],
        schedules: Mapping[Store, Sequence[Schedule]],
        on_outcomes: Callable[[str, Counter[str]], None],
    ) -> None:
        self._endless = kind == "work"
        self._on_outcomes = on_outcomes
        self._deadlines = Deadlines()
        self._errors: list[AioqueueError] = []
        self._last_outcome: tuple[Drain | None, float] = None, 0.0
        self._sites: dict[Store, Site] = {}
        self._drains: list[Drain] = []
        quarantine = Quarantine(
            self._attempts,
            lambda claim: any(claim in d.slots.outbox.held for d in self._drains),
            self._fill,
        )
        for store in {plan.store: None for plan in plans} | dict(schedules):
            outage = Outage(store.address)
            drains = {
                plan.handler.definition.name: Drain(
                    plan,
                    outage,
                    quarantine,
                    self._deadlines,
                    endless=self._endless,
                    changed=self._changed,
                )
                for plan in plans
                if plan.store is store
            }
            self._drains += drains.values()
            self._sites[store] = Site(store, kind, drains, schedules.get(store, ()), outage)
        self.report = Report({drain.definition.name: drain.report for drain in self._drains})
        self._task = asyncio.create_task(self._run(), context=Context())

    def stop(self, timeout: float) -> None:
        self._deadlines.stop(timeout)
        for drain in self._drains:
            drain.slots.close(halt=True)

    async def finish(self, timeout: float) -> None:
        """Stop and wait, even inside a cancelled scope."""
        self.stop(timeout)
        with anyio.CancelScope(shield=True):
            await self.wait()

    async def wait(self) -> None:
        """Wait for the end. If cancelled, hand back what is held before passing that on."""
        try:
            await asyncio.wait([self._task])
        except asyncio.CancelledError:
            self.stop(0)
            try:
                with anyio.CancelScope(shield=True):
                    await asyncio.wait([self._task])
            finally:
                self._task.cancel()
            raise
        self._task.result()

    async def _run(self) -> None:
        async with anyio.create_task_group() as tasks:
            for site in self._sites.values():
                tasks.start_soon(self._keep_serving if self._endless else self._serve, site)
        if self._errors and len(self._errors) == len(self._sites):
            raise self._errors[0]

    async def _keep_serving(self, site: Site) -> None:
        """Nobody looks at this task until the block ends, so it must not die unnoticed."""
        while not self._deadlines.stopping:
            try:
                await self._serve(site)
            except Exception:
                log.critical("the engine failed, and starts again in 5 s", exc_info=True)
                with self._deadlines.within():
                    await anyio.sleep(5)
        for drain in site.drains.values():
            drain.report.ended = drain.report.ended or "stopped"

    async def _serve(self, site: Site) -> None:
        since = None
        if not self._endless and (since := await self._begin(site)) is None:
            return
        try:
            async with anyio.create_task_group() as chores:
                chores.start_soon(site.watcher.run, since)
                chores.start_soon(site.upkeep.run, 0 if self._endless else 1)
                async with anyio.create_task_group() as tasks:
                    for drain in site.drains.values():
                        drain.feed.terms = drain.feed.terms._replace(since=since)
                        tasks.start_soon(drain.run)
                    if self._endless:
                        tasks.start_soon(self._until_stopped)
                chores.cancel_scope.cancel()
        finally:
            with anyio.CancelScope(shield=True):
                await site.keeper.stop()
        with anyio.move_on_after(0.5 if self._deadlines.stopping else 5), suppress(AioqueueError):
            await site.upkeep.heartbeat(ended=True)
            while not self._deadlines.stopping and await site.upkeep.prune():
                pass

    async def _begin(self, site: Site) -> float | None:
        """Record the run and tick its schedules. Returns the server's time, or None on failure."""
        error = None
        with self._deadlines.within():
            try:
                since = await site.upkeep.heartbeat()
                await site.upkeep.tick()
                return since
            except AioqueueError as failure:
                self._errors.append(failure)
                error = str(failure)
        for drain in site.drains.values():
            drain.report.error, drain.report.ended = error, "error" if error else "stopped"
            self._changed(drain, None)
        return None

    async def _until_stopped(self) -> None:
        with self._deadlines.within():
            await anyio.sleep_forever()

    def _changed(self, drain: Drain, tally: Counter[str] | None) -> None:
        site, name = self._sites[drain.plan.store], drain.definition.name
        if drain.slots.outbox.held:
            site.keeper.start()
        if tally:
            site.upkeep.unreported[name].update(tally)
            self._on_outcomes(name, tally)
        if tally is not None:
            self._last_outcome = drain, monotonic()
        if not self._endless and (drain.feed.empty or drain.report.ended):
            self._end_if_empty()

    def _end_if_empty(self) -> None:
        """One queue's items may give another work, so the queues end as empty together."""
        live = [drain for drain in self._drains if drain.report.ended is None]
        if not all(drain.feed.empty for drain in live):
            return
        source, at = self._last_outcome
        stale = [drain for drain in live if drain is not source and drain.feed.looked_at < at]
        for drain in stale:
            drain.feed.poke()
        if not stale:
            for drain in live:
                drain.dismiss()

    def _attempts(self) -> Iterator[Attempt]:
        return (attempt for drain in self._drains for attempt in drain.slots.running)

    def _fill(self) -> None:
        for drain in self._drains:
            drain.slots.fill(monotonic())
            drain.feed.poke()
