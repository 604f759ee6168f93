"""Keeps one queue's slots supplied, and writes their outcomes, with one round trip at a time."""

import asyncio
from collections import Counter
from collections.abc import Callable
from math import inf
from time import monotonic

from aioqueue._engine.outage import Outage
from aioqueue._engine.prefetch import MOST_ITEMS, Prefetch
from aioqueue._engine.slots import Slots
from aioqueue._model.claim import Claim, Outcome
from aioqueue._model.errors import AioqueueError
from aioqueue._storage.exchange import Cursors, Reply, Status, Terms, exchange, new_token
from aioqueue._storage.store import Store

_TICK = 0.025
_LONGEST_HOLD = 1.0
_FURTHEST_HINT = 5.0
_MOST_TRIES = 100


class Feed:
    def __init__(
        self,
        slots: Slots,
        store: Store,
        terms: Terms,
        outage: Outage,
        wake: asyncio.Event,
        settled: Callable[[Counter[str] | None], None],
    ) -> None:
        self.held: set[Claim] = set()
        """Every claim whose outcome is not stored yet."""
        self.seeking = False
        """Whether to look for work while the slots are closed."""
        self.status: Status | None = None
        self.empty = False
        """A scan from the head found nothing, and nothing has happened here since."""
        self.exchanging = False
        """A claim or a write is in flight, or in doubt."""
        self.failing = False
        self.looked_at = 0.0
        self.not_before = 0.0
        self.terms = terms
        self._slots = slots
        self._store = store
        self._outage = outage
        self._wake = wake
        self._settled = settled
        self._prefetch = Prefetch(slots.definition.concurrency)
        self._limited = bool(terms.global_concurrency or terms.spacing)
        self._promising = False
        self._cursors = Cursors.head()
        self._hints = Cursors([inf] * 9, [0] * 9)
        self._write_from = 0.0
        self._write_by = 0.0
        self._expecting = 0.0
        """When the last of its own paced requeues is due."""
        self._arrived = 0.0
        self._doubtful = False

    def poke(self) -> None:
        """There may be work."""
        self._promising = True
        self.empty = False
        self._wake.set()

    def hint(self, at: float, priority: int | None = None, id: int = 0) -> bool:
        """An item is due at this place. False if it lies too far back to follow on hearsay."""
        near = True
        for index in range(9) if priority is None else [4 - priority]:
            if priority is None and at < self._cursors.at[index] - _FURTHEST_HINT:
                near = False
            else:
                self._hints.rewind(index, at, id - 1)
        self.poke()
        return near

    async def run(self) -> None:
        slots = self._slots
        loop = asyncio.get_running_loop()
        while True:
            now = monotonic()
            if slots.waiting and now > slots.waiting[0].start_by:
                slots.give_back()
                self._prefetch.reset()
                self._promising = True
            want = self._want()
            if now >= self._expecting > 0:
                self._expecting, self._promising = 0, True
            claiming = want is not None and self._promising and now >= self.not_before
            if slots.waiting and slots.definition.batch_size > 1:
                waited = self._arrived + (
                    slots.definition.batch_wait if not self.terms.since else 0
                )
                slots.partial_from = inf if claiming else waited
                slots.fill(now)
                if not claiming and self._want() is not None and want is None:
                    continue
            hungry = len(slots.waiting) <= slots.low_water
            writing = (slots.done or slots.others) and now >= self._write_from
            if (claiming and hungry) or (writing and (hungry or now >= self._write_by)):
                await self._exchange(want)
                continue

            wake_at = self._expecting or inf
            if slots.waiting or slots.done or slots.others:
                wake_at = now + _TICK
            if self._promising and self.not_before > now:
                wake_at = min(wake_at, self.not_before)
            self._wake.clear()
            timer = loop.call_later(wake_at - now, self._wake.set) if wake_at < inf else None
            try:
                await self._wake.wait()
            finally:
                if timer is not None:
                    timer.cancel()

    def _want(self) -> int | None:
        slots, prefetch = self._slots, self._prefetch
        if slots.call is None:
            return 0 if self.seeking else None
        size, waiting = slots.definition.batch_size, len(slots.waiting)
        ahead = 0 if self._limited else prefetch.items
        slots.low_water = max(ahead, size - 1)
        free = (slots.definition.concurrency - len(slots.running)) * size
        want = min(free + 2 * ahead, slots.starts_left) - waiting
        if want <= 0 or waiting > prefetch.fitting or slots.overdue:
            return None
        return int(min(want, MOST_ITEMS, prefetch.fitting + 1))

    async def _exchange(self, want: int | None) -> None:
        slots, database = self._slots, self._store.engine
        done, results, others = slots.done, slots.results, slots.others
        slots.done, slots.results, slots.others = [], {}, []
        self._prefetch.finished(len(done) + len(others), slots.busy_seconds)
        slots.busy_seconds = 0

        # Only a scan from the head can say "empty".
        last = bool(self.terms.since) and len(self.held) == len(done) + len(others)
        from_head = last and self.status != "more"
        cursors = Cursors.head() if from_head else self._cursors
        if want is not None:
            self._promising = False
            for index, place in enumerate(zip(*self._hints, strict=True)):
                cursors.rewind(index, *place)
            self._hints.at[:] = [inf] * 9

        self.exchanging, self.empty = bool(want or done or others), False
        outcomes = [each for _, each in others]
        token, sent = new_token(), monotonic()
        try:
            reply = await exchange(
                database, self.terms, cursors, want, token, done, results, outcomes
            )
        except AioqueueError as error:
            slots.done[:0], slots.others[:0] = done, others
            slots.results |= results
            await self._recover(error, token if want else None, cursors)
            return
        finally:
            self.exchanging = False
        self._outage.worked(self)

        tally = self._written(reply, done, others) if done or others else None
        if want is None:
            for each in outcomes:
                if each.state is None:
                    self._cursors, self._promising = Cursors.head(), True
                    break
            self._promising |= bool(tally)  # a finished item may have freed a key
        else:
            self._received(reply, sent)
            self._promising |= reply.status in ("more", "throttled")
            if last and not (self.held or self._promising or self._expecting):
                self.empty = from_head and reply.status == "drained"
                self._promising = not from_head
        self._settled(tally)

    async def _recover(self, error: AioqueueError, token: int | None, cursors: Cursors) -> None:
        """Wait out a failure. Its statement may have committed, with only the reply lost."""
        self._doubtful = self._promising = self.failing = True
        self.exchanging = token is not None
        self._cursors = cursors
        while True:
            pause = self._outage.failed(self, error)
            self._settled(None)
            await asyncio.sleep(pause)
            try:
                await self._store.engine.value("recover", self.terms.queue, token, *cursors)
            except AioqueueError as again:
                error = again
            else:
                break
        self.exchanging = self.failing = False
        if not (self._slots.done or self._slots.others):
            self._outage.worked(self)
        self._settled(None)

    def _written(
        self, reply: Reply, done: list[Claim], others: list[tuple[Claim, Outcome]]
    ) -> Counter[str]:
        now = monotonic()
        missed = set() if self._doubtful else reply.missed
        self._doubtful = False
        self._write_by = now + _TICK
        self.held.difference_update(done)
        tally = Counter(done=len(done) - sum(c.id in missed for c in done) if missed else len(done))
        for claim, result in others:
            # A transaction that called `complete` and is still open decides for itself.
            if claim.id in reply.busy and not (claim.completing and claim.tries > _MOST_TRIES):
                claim.tries += 1
                self._slots.others.append((claim, result))
                self._write_from = now + _TICK
                continue
            self.held.discard(claim)
            if claim.id in reply.missed and claim.completing:
                tally["done"] += 1
            elif result.tally and claim.id not in missed:
                tally[result.tally] += 1
            if result.delay and not result.deferred and self.terms.since:
                self._expecting = max(self._expecting, now + result.delay)
        return tally

    def _received(self, reply: Reply, sent: float) -> None:
        slots, claims, now = self._slots, reply.claims, monotonic()
        self.status, self._cursors, self.looked_at = reply.status, reply.cursors, sent
        self.not_before = now + reply.wait if reply.status == "throttled" else 0
        if reply.status == "paused":
            slots.give_back()
        if not claims:
            return
        self._prefetch.claimed(len(claims), reply.size, now - sent)
        lease, batch_wait = self.terms.lease_time, slots.definition.batch_wait
        until = sent + lease
        start_by = min(now + _LONGEST_HOLD + batch_wait, slots.last_start)
        if now > sent + lease * 0.75:
            start_by = 0  # too late to renew in time
        for claim in claims:
            claim.until = until
            claim.start_by = start_by
        if self.terms.spacing:
            for number, claim in enumerate(claims):
                claim.start_at = now + reply.wait + number * self.terms.spacing
        if not slots.waiting:
            self._arrived = now
        self.held.update(claims)
        slots.waiting += claims
        if slots.call is None:
            slots.give_back()
        elif slots.definition.batch_size == 1:
            slots.fill(now)
