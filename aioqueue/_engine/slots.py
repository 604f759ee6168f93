"""Runs one queue's claims, `concurrency` at a time."""

import asyncio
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
from aioqueue._engine.recorder import record_error, record_success
from aioqueue._engine.watchdog import Watchdog
from aioqueue._model.claim import Claim
from aioqueue._model.errors import SuspendQueue
from aioqueue._storage.exchange import renew
from aioqueue._storage.store import Store


class Slots:
    """Its fields are plain attributes, for speed. Each has one source:

    - the drain opens and closes it: `call`, `halted`, `starts_left`, `last_start`;
    - the feed supplies it: `waiting`, `low_water`, `partial_from`;
    - its attempts fill `outbox`, `busy_seconds` and `suspension`, which those two collect.
    """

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
        self.watchdog = Watchdog(definition, self.running, wake_feed)
        self.suspension: SuspendQueue | None = None
        self.starts_left: float = inf
        self.last_start = inf
        """The end of the budget."""
        self.partial_from = 0.0
        """When a batch that is not full may start."""
        self.low_water = 0
        """The feed is woken once no more than this many wait."""
        self.busy_seconds = 0.0
        self.halted = False
        """Even attempts that already have a slot must not begin."""
        count, period = definition.rate_limit or (1, 0)
        self.spacing = period / count
        self._origin = Origin(definition, store.schema, handler.batched, endless)
        self._decode = handler.decode
        self._store = store
        self._quarantine = quarantine
        self._timeout = definition.timeout or inf
        self._wake_feed = wake_feed
        self._wake_drain = wake_drain
        self._loop = asyncio.get_running_loop()

    def fill(self, now: float) -> None:
        """Start what is waiting, as far as there is room."""
        waiting, call, concurrency = self.waiting, self.call, self.definition.concurrency
        if call is None or self._quarantine.alone:
            return
        while waiting and len(self.running) < concurrency and self.starts_left > 0:
            if now > waiting[0].start_by:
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
        if self.definition.global_concurrency and len(claims) < size:
            self.give_back()  # one claim has one slot, so its parts must not run side by side
        return claims

    def _start(self, attempt: Attempt, call: Call) -> None:
        # A native task in an empty context: several times cheaper than a task group's child,
        # and its `finally` blocks may still await after a cancellation.
        self.running[attempt] = None
        attempt.task = asyncio.Task(self._run(attempt, call), loop=self._loop, context=Context())
        if self.watchdog.timer is None:
            self.watchdog.start()

    async def _run(self, attempt: Attempt, call: Call) -> None:
        attempt.entered = True
        claims = attempt.claims
        try:
            if self.spacing or attempt.halves is not None or claims[0].details.crashes >= SUSPECT:
                await self._wait_for_turn(attempt)
            now = monotonic()
            late = now > claims[0].until or (now > self.last_start and attempt.halves is None)
            if late or self.halted or attempt.interruption:
                raise asyncio.CancelledError
            attempt.called, attempt.deadline = True, now + self._timeout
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
                record_success(attempt, result, self.outbox)

        now = monotonic()
        del self.running[attempt]
        attempt.task = None
        self.busy_seconds += now - attempt.started
        if attempt.halves:
            self._continue(attempt.halves, call, now)
        self.fill(now)
        if len(self.waiting) <= self.low_water:
            self._wake_feed()
            if self.call is None:
                self._wake_drain()

    async def _wait_for_turn(self, attempt: Attempt) -> None:
        """Wait for a start that the rate limit has booked, or for a suspect's turn."""
        claim = attempt.claims[0]
        if claim.completing:
            await self._check_completion(attempt.claims)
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

    async def _check_completion(self, claims: list[Claim]) -> None:
        """Its batch called `complete` and then failed. If that committed, nothing may run again."""
        if await renew(
            self._store.engine, self.definition.name, claims, self.definition.lease_time
        ):
            raise asyncio.CancelledError
        for claim in claims:
            claim.completing = False

    def _continue(self, halves: list[list[Claim]], call: Call, now: float) -> None:
        attempt = Attempt(self._origin, halves.pop(), now, halves=halves)
        if any(claim.lost for claim in attempt.claims):
            attempt.interrupt("lost")
        self._start(attempt, call)

    def _failed(self, attempt: Attempt, error: BaseException) -> None:
        if not attempt.called and attempt.halves is None:
            self.starts_left += len(attempt.claims)
        if suspension := record_error(attempt, error, self.outbox):
            self.suspension = self.suspension or suspension
            self.close(halt=True)
            self._wake_drain()
