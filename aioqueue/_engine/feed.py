"""Keeps one queue's slots supplied, and writes their outcomes."""

import asyncio
from collections import Counter
from collections.abc import Callable
from math import inf
from time import monotonic

import anyio
from anyio.abc import TaskGroup

from aioqueue._engine.outage import Outage
from aioqueue._engine.position import Position
from aioqueue._engine.prefetch import MOST_ITEMS, Prefetch
from aioqueue._engine.slots import Slots
from aioqueue._model.claim import Outcomes
from aioqueue._model.errors import AioqueueError
from aioqueue._storage.caller import Caller
from aioqueue._storage.exchange import Cursors, Reply, Status, Terms, exchange, new_token

_TICK = 0.025
"""The longest that an outcome waits for company."""
_LARGE = 100
"""A claim of so many shares a front with other processes."""
_ASIDE = 500
"""So many finished items are worth a round trip of their own."""
_LONGEST_HOLD = 1.0
"""An item that has not started by then goes back, for other processes to take."""


class Feed:
    """The drain sets `seeking` and reads the other fields. Anyone may `poke`."""

    def __init__(
        self,
        slots: Slots,
        database: Caller,
        outage: Outage,
        wake: asyncio.Event,
        exchanged: Callable[[Counter[str] | None], None],
    ) -> None:
        definition = slots.definition
        self.terms = Terms(
            definition.name,
            definition.lease_time,
            definition.key_concurrency,
            definition.keep_done,
            global_concurrency=definition.global_concurrency,
            spacing=slots.spacing or None,
            batch_size=definition.batch_size,
        )
        self.position = Position()
        self.seeking = False
        """Whether to look for work, without claiming it, while the slots are closed."""
        self.status: Status | None = None
        self.empty = False
        """A scan from the head found nothing, and nothing has happened here since."""
        self.looked_at = 0.0
        self.throttled_until = 0.0
        self._in_flight = False
        self._writing_aside = False
        self._slots = slots
        self._outbox = slots.outbox
        self._database = database
        self._outage = outage
        self._wake = wake
        self._exchanged = exchanged
        self._prefetch = Prefetch(definition.concurrency)
        self._promising = False
        self._write_from = 0.0
        self._write_by = 0.0
        self._requeued_until = 0.0
        self._batch_due = 0.0

    def poke(self) -> None:
        """There may be work."""
        self._promising, self.empty = True, False
        self._wake.set()

    @property
    def unsettled(self) -> bool:
        """Whether a claim or a write is in flight, or in doubt."""
        return self._in_flight or self._writing_aside

    async def run(self) -> None:
        async with anyio.create_task_group() as tasks:
            await self._loop(tasks)

    async def _loop(self, tasks: TaskGroup) -> None:
        slots = self._slots
        while True:
            now = monotonic()
            if slots.waiting and now > slots.waiting[0].start_by:
                slots.give_back()
                self._prefetch.reset()
            if now >= self._requeued_until > 0:
                self._requeued_until, self._promising = 0, True
            promising = self._promising and now >= self.throttled_until
            if self.terms.batch_size > 1:
                # A batch that is not full waits for as long as a claim could fill it.
                slots.partial_from = inf if promising and self._want() else self._batch_due
                slots.fill(now)

            want = self._want()
            hungry = len(slots.waiting) <= slots.low_water
            claim = promising and hungry and want is not None
            write = self._outbox.pending and now >= (self._write_from if hungry else self._write_by)
            if claim and not self._writing_aside and len(self._outbox.pending.done) >= _ASIDE:
                self._writing_aside = True
                tasks.start_soon(self._write_aside, self._take(done_only=True))
            if claim or write:
                await self._exchange(want)
            else:
                await self._rest(now)

    def _want(self) -> int | None:
        slots, prefetch, terms = self._slots, self._prefetch, self.terms
        if slots.call is None:
            return 0 if self.seeking else None
        # Under a limit across processes, an item that is held counts as started.
        ahead = 0 if terms.global_concurrency or terms.spacing else prefetch.items
        slots.low_water = max(ahead, terms.batch_size - 1)
        free = (slots.definition.concurrency - len(slots.running)) * terms.batch_size
        if self._topping_up():
            free = min(free, terms.batch_size)
        want = min(free + 2 * ahead, slots.starts_left) - len(slots.waiting)
        if want <= 0 or len(slots.waiting) > prefetch.fitting or slots.watchdog.overdue:
            return None
        return int(min(want, MOST_ITEMS, prefetch.fitting + 1))

    def _topping_up(self) -> bool:
        """Whether a batch that is not full yet holds one of the slots across processes."""
        terms = self.terms
        return bool(terms.global_concurrency and terms.batch_size > 1 and self._slots.waiting)

    async def _rest(self, now: float) -> None:
        wake_at = self._requeued_until or inf
        if self._slots.waiting or self._outbox.pending:
            wake_at = min(wake_at, now + _TICK)
        if self._promising and self.throttled_until > now:
            wake_at = min(wake_at, self.throttled_until)
        self._wake.clear()
        if wake_at == inf:
            await self._wake.wait()
            return
        timer = asyncio.get_running_loop().call_later(wake_at - now, self._wake.set)
        try:
            await self._wake.wait()
        finally:
            timer.cancel()

    def _take(self, *, done_only: bool = False) -> Outcomes:
        self._prefetch.finished(len(self._outbox.pending), self._slots.busy_seconds)
        self._slots.busy_seconds = 0
        return self._outbox.take(done_only=done_only)

    async def _write_aside(self, outcomes: Outcomes) -> None:
        """At full speed one server process is the limit, so a second one deletes meanwhile."""
        tally = None
        try:
            reply = await exchange(self._database, self.terms, Cursors.head(), None, 0, outcomes)
            tally = self._outbox.confirm(outcomes, reply)
        except AioqueueError:
            self._outbox.put_back(outcomes)
        finally:
            self._writing_aside = False
        self.poke()
        self._exchanged(tally)

    async def _exchange(self, want: int | None) -> None:
        outcomes = self._take()

        # Only a scan from the head can say "empty".
        last = self.terms.finite and len(self._outbox.held) == len(outcomes)
        if from_head := last and self.status != "more":
            self.position.reset()
        self._promising &= want is None
        self._in_flight, self.empty = bool(want or outcomes), False
        topping_up = self._topping_up()
        terms = self.terms._replace(global_concurrency=2**30) if topping_up else self.terms
        token, sent = new_token(), monotonic()
        try:
            cursors = self.position.next(backlog=self.status == "more" and (want or 0) >= _LARGE)
            reply = await exchange(self._database, terms, cursors, want, token, outcomes)
        except AioqueueError as error:
            self._outbox.put_back(outcomes)
            await self._recover(error, token)
            return
        self._outage.worked(self)

        tally = self._written(outcomes, reply) if outcomes else None
        self.position.cursors = reply.cursors
        if want is None:
            self._promising = True  # an outcome may have freed a key, or put an item back
        else:
            slotless = topping_up and not self._slots.waiting  # its batch has gone meanwhile
            self._received(reply, sent)
            if slotless:
                self._slots.give_back()
            if last and not (self._outbox.held or self._promising or self._requeued_until):
                self.empty = from_head and reply.status == "drained"
                self._promising = not from_head
        self._in_flight = False
        self._exchanged(tally)

    async def _recover(self, error: AioqueueError, token: int) -> None:
        """Wait out a failure. Its claim may have committed, with only the reply lost."""
        while True:
            pause = self._outage.failed(self, error)
            self._exchanged(None)
            await asyncio.sleep(pause)
            try:
                await self._database.value("recover", self.terms.queue, token)
                break
            except AioqueueError as again:
                error = again
        self.position.reset()
        self._promising, self._in_flight = True, False
        if not self._outbox.pending and self._want() is None:
            self._outage.worked(self)  # no exchange will follow to say so
        self._exchanged(None)

    def _written(self, outcomes: Outcomes, reply: Reply) -> Counter[str]:
        now = monotonic()
        self._write_by = now + _TICK
        self._write_from = self._write_by if reply.busy else 0
        if self.terms.finite:
            # The run waits for its own paced requeues; it does not wait for other delays.
            for outcome in outcomes.others.values():
                if outcome.delay and not outcome.deferred:
                    self._requeued_until = max(self._requeued_until, now + outcome.delay)
        return self._outbox.confirm(outcomes, reply)

    def _received(self, reply: Reply, sent: float) -> None:
        slots, claims, now = self._slots, reply.claims, monotonic()
        self.status, self.looked_at = reply.status, sent
        self._promising |= reply.status in ("more", "throttled")
        self.throttled_until = now + reply.wait if reply.status == "throttled" else 0
        if reply.status == "paused":
            slots.give_back()
        if not claims:
            return

        self._prefetch.claimed(len(claims), reply.size, now - sent)
        batch_wait = 0 if self.terms.finite else slots.definition.batch_wait
        until = sent + self.terms.lease_time
        start_by = min(now + _LONGEST_HOLD + batch_wait, slots.last_start)
        if now > sent + self.terms.lease_time * 0.75:
            start_by = 0  # too late to renew in time
        for claim in claims:
            claim.until, claim.start_by = until, start_by
        if slots.spacing:
            for number, claim in enumerate(claims):
                claim.start_at = now + reply.wait + number * slots.spacing
        if not slots.waiting or len(slots.waiting) + len(claims) > self.terms.batch_size:
            self._batch_due = now + batch_wait
        self._outbox.held.update(claims)
        slots.waiting += claims
        if slots.call is None:
            slots.give_back()
        elif self.terms.batch_size == 1:
            slots.fill(now)
        else:
            slots.partial_from = inf
