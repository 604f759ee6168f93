"""Runs one queue's claims, `concurrency` at a time, and collects their outcomes."""

import asyncio
import logging
from collections import deque
from collections.abc import Callable
from contextvars import Context
from math import inf
from time import monotonic
from typing import Any

from aioqueue._engine import outcome
from aioqueue._engine.attempt import Attempt, Interruption, Origin, current
from aioqueue._engine.handler import Call, Handler
from aioqueue._engine.outbox import Outbox
from aioqueue._engine.quarantine import SUSPECT, Quarantine
from aioqueue._model.claim import Claim, Outcome
from aioqueue._model.errors import PayloadError, SuspendQueue
from aioqueue._model.payload import encode_result
from aioqueue._storage.store import Store

log = logging.getLogger("aioqueue")


class Slots:
    def __init__(
        self,
        handler: Handler,
        store: Store,
        quarantine: Quarantine,
        *,
        endless: bool,
        wake_feed: Callable[[], None],
        wake_drain: Callable[[], None],
    ) -> None:
        definition = self.definition = handler.definition
        self.call: Call | None = None
        """Items start only while this is set."""
        self.waiting: deque[Claim] = deque()
        self.running: dict[Attempt, None] = {}
        self.outbox = Outbox()
        self.suspension: SuspendQueue | None = None
        self.starts_left: float = inf
        self.last_start = inf
        self.partial_from = 0.0
        """When a batch that is not full may start."""
        self.low_water = 0
        self.busy_seconds = 0.0
        self.overdue = False
        """A thread has outlived its lease, so a claim might take its item a second time."""
        self.renewal_error: str | None = None
        self.halted = False
        """Even attempts that already have a slot must not begin."""
        count, period = definition.rate_limit or (1, 0)
        self.spacing = period / count
        self._origin = Origin(definition, store.schema, handler.batched)
        self._decode = handler.decode
        self._store = store
        self._quarantine = quarantine
        self._endless = endless
        self._wake_feed = wake_feed
        self._wake_drain = wake_drain
        self._loop = asyncio.get_running_loop()
        self._timer: asyncio.TimerHandle | None = None

    def fill(self, now: float) -> None:
        """Start what is waiting, as far as there is room."""
        waiting, call, concurrency = self.waiting, self.call, self.definition.concurrency
        if call is None or self._quarantine.alone:
            return
        while waiting and len(self.running) < concurrency and self.starts_left > 0:
            if now > waiting[0].start_by or now > waiting[0].until:
                self.outbox.add(claim := waiting.popleft(), outcome.unstarted(claim))
                continue
            claims = self._take_batch(now) if self._origin.batched else [waiting.popleft()]
            if not claims:
                break
            self.starts_left -= len(claims)
            self._start(Attempt(self._origin, claims, now), call)

    def give_back(self) -> None:
        for claim in self.waiting:
            self.outbox.add(claim, outcome.unstarted(claim))
        self.waiting.clear()
        self._wake_feed()

    def close(self, *, halt: bool) -> None:
        self.call = None
        self.halted |= halt
        self.give_back()

    def interrupt(self, reason: Interruption) -> None:
        self.halted = True
        for attempt in self.running:
            attempt.interrupt(reason)

    def sweep(self) -> None:
        """The one timer behind every timeout and lapsed lease."""
        self.stop_timer()
        now = monotonic()
        timeout = self.definition.timeout or inf
        next_sweep = now + min(0.5, self.definition.lease_time / 6)
        overdue = False
        for attempt in self.running:
            lapsed = [c for c in attempt.claims if (c.lost or now > c.until) and not c.completing]
            if attempt.in_thread:
                overdue |= any(not claim.lost for claim in lapsed)
            if now >= attempt.started + timeout:
                attempt.interrupt("timeout")
            elif lapsed:
                if not attempt.interruption and now > lapsed[0].until:
                    log.warning(
                        "item %d of %r lost its lease and will run again: %s",
                        lapsed[0].id,
                        self.definition.name,
                        self.renewal_error or "this process stood still for too long",
                    )
                attempt.interrupt("lost")
            else:
                next_sweep = min(next_sweep, attempt.started + timeout)
        if overdue != self.overdue:
            self.overdue = overdue
            self._wake_feed()
        if self.running:
            self._timer = self._loop.call_later(max(next_sweep - now, 0.01), self.sweep)

    def stop_timer(self) -> None:
        if self._timer is not None:
            self._timer.cancel()
            self._timer = None

    def _take_batch(self, now: float) -> list[Claim]:
        waiting = self.waiting
        size = int(min(self.definition.batch_size, self.starts_left))
        if len(waiting) < size and now < self.partial_from:
            return []
        claims = [waiting.popleft()]
        if claims[0].details.crashes < SUSPECT:
            for _ in range(min(size - 1, len(waiting))):
                if waiting[0].details.crashes >= SUSPECT or now > waiting[0].start_by:
                    break
                claims.append(waiting.popleft())
        return claims

    def _start(self, attempt: Attempt, call: Call) -> None:
        # A native task in an empty context: several times cheaper than a task group's child,
        # and its `finally` blocks may still await after a cancellation.
        self.running[attempt] = None
        attempt.task = asyncio.Task(self._run(attempt, call), loop=self._loop, context=Context())
        if self._timer is None:
            first = min(0.5, self.definition.lease_time / 6, self.definition.timeout or inf)
            self._timer = self._loop.call_later(first, self.sweep)

    async def _run(self, attempt: Attempt, call: Call) -> None:
        attempt.entered = True
        claims = attempt.claims
        try:
            if self.spacing or claims[0].details.crashes >= SUSPECT:
                await self._wait_for_turn(attempt)
            late = attempt.halves is None and monotonic() > self.last_start
            if late or self.halted or attempt.interruption:
                raise asyncio.CancelledError
            attempt.called = True
            if self._origin.batched:
                data: Any = [self._decode(claim.data) for claim in claims]
                attempt.data = data.copy()
            else:
                attempt.data = data = self._decode(claims[0].data)
            current.set(attempt)
            result = await call(data)
            if attempt.interruption:
                raise asyncio.CancelledError
        except KeyboardInterrupt:
            attempt.interruption = "stop"
            self._failed(attempt, asyncio.CancelledError())
            del self.running[attempt]
            raise
        except BaseException as error:
            if asyncio.current_task(self._loop) is not attempt.task:
                raise  # an abandoned task is being collected
            self._failed(attempt, error)
        else:
            if attempt.plain and not self.definition.keep_done:
                self.outbox.pending.done += claims
            else:
                self._succeeded(attempt, result)

        now = monotonic()
        del self.running[attempt]
        attempt.task = None
        self.busy_seconds += now - attempt.started if attempt.called else 0
        if attempt.halves:
            self._continue(attempt.halves, call, now)
        self.fill(now)
        if len(self.waiting) <= self.low_water:
            self._wake_feed()
            if self.call is None:
                self._wake_drain()

    async def _wait_for_turn(self, attempt: Attempt) -> None:
        claim = attempt.claims[0]
        attempt.started = inf
        if attempt.halves is not None and self.spacing:
            name, starts = self.definition.name, len(attempt.claims)
            wait = await self._store.engine.value("reserve", name, starts, self.spacing)
            claim.start_at = monotonic() + wait
        if claim.start_at > self.last_start:
            raise asyncio.CancelledError
        if claim.start_at > monotonic():
            await asyncio.sleep(claim.start_at - monotonic())
        if claim.details.crashes >= SUSPECT and not self.halted:
            await self._quarantine.admit(claim, self._store.engine)
        attempt.started = monotonic()

    def _continue(self, halves: list[list[Claim]], call: Call, now: float) -> None:
        attempt = Attempt(self._origin, halves.pop(), now, halves=halves)
        if any(claim.lost for claim in attempt.claims):
            attempt.interrupt("lost")
        self._start(attempt, call)

    def _succeeded(self, attempt: Attempt, result: object) -> None:
        claims = attempt.claims
        one_each = self._origin.batched and isinstance(result, list) and len(result) == len(claims)
        results: Any = result if one_each else [result] * len(claims)
        for claim, value in zip(claims, results, strict=True):
            text = self._encode(claim, value) if self.definition.keep_done else None
            if attempt.plain and text is not None:
                self.outbox.pending.done.append(claim)
                self.outbox.pending.results[claim.id] = text
            else:
                self.outbox.add(claim, outcome.done(claim, text))

    def _encode(self, claim: Claim, result: object) -> str:
        try:
            return encode_result(result)
        except PayloadError as error:
            # The work is done, and must not be repeated for this.
            log.error("the result of item %d cannot be kept: %s", claim.id, error)
            return "null"

    def _failed(self, attempt: Attempt, error: BaseException) -> None:
        claims, definition, reason = attempt.claims, self.definition, attempt.interruption
        if reason == "timeout":
            cause, error = error, TimeoutError(f"timed out after {definition.timeout:g} s")
            error.__cause__ = cause
        error = outcome.meaning(error)
        if not attempt.called:
            self.starts_left += len(claims) if attempt.halves is None else 0
            outcomes = [outcome.before_running(claim, error) for claim in claims]
        elif reason is not None and reason != "timeout":
            outcomes = [outcome.interrupted(claim, reason, definition) for claim in claims]
        elif len(claims) > 1 and outcome.is_failure(error):
            middle = len(claims) // 2
            attempt.halves = [*(attempt.halves or ()), claims[middle:], claims[:middle]]
            return
        else:
            outcomes = [outcome.raised(c, error, definition, endless=self._endless) for c in claims]
            if isinstance(error, SuspendQueue):
                self.suspension = self.suspension or error
                self.close(halt=True)
                self._wake_drain()
            elif outcome.is_failure(error):
                _log_failure(definition.name, claims[0], outcomes[0], error)
        self.outbox.pending.others.update(zip(claims, outcomes, strict=True))


def _log_failure(queue: str, claim: Claim, result: Outcome, error: BaseException) -> None:
    message, values = "item %d of %r failed on attempt %d", (claim.id, queue, claim.details.attempt)
    if result.delay is None:
        log.error(message + " and is kept as failed", *values, exc_info=error)
    else:
        log.warning(message + " and runs again in %.1f s", *values, result.delay, exc_info=error)
