"""Finds the item that kills its process without blaming its neighbours.

A crash makes every held item look guilty. After two, an item is a suspect: suspects run one at
a time, and each is charged before it starts. The last try runs with nothing beside it.
"""

import asyncio
from collections.abc import Callable, Iterable

import anyio

from aioqueue._engine.attempt import Attempt
from aioqueue._model.claim import Claim
from aioqueue._model.errors import AioqueueError, DelayedRequeue, FailItem, LeaseLost
from aioqueue._storage.caller import Caller

SUSPECT = 2
_LAST_TRY = 3
_TURN_SECONDS = 2
_CLEARING_SECONDS = 30


class Quarantine:
    """One for each run."""

    def __init__(
        self,
        attempts: Callable[[], Iterable[Attempt]],
        holds: Callable[[Claim], bool],
        resume: Callable[[], None],
    ) -> None:
        self._inmate: Claim | None = None
        self.alone = False
        """While true, nothing else may start."""
        self._turn = asyncio.Lock()
        self._attempts = attempts
        self._holds = holds
        self._resume = resume

    async def admit(self, claim: Claim, database: Caller) -> None:
        """Return when the suspect may run, or raise what decides its outcome instead."""
        crashes = claim.details.crashes
        if crashes > _LAST_TRY:
            raise FailItem(
                f"its worker process died {crashes} times while running it, the last time with "
                "no other item running: it probably crashes or kills the process"
            )
        with anyio.move_on_after(_TURN_SECONDS):
            await self._turn.acquire()
            self._inmate = claim
        if self._inmate is not claim:
            raise DelayedRequeue(_TURN_SECONDS)
        if crashes == _LAST_TRY:
            self.alone = True
            with anyio.move_on_after(_CLEARING_SECONDS):
                while any(attempt.called for attempt in self._attempts()):
                    await asyncio.sleep(0.02)
        try:
            charged = await database.value("accuse", claim.id, claim.token, crashes + 1)
        except AioqueueError:
            charged = False
        if not charged:
            raise LeaseLost

    def review(self) -> None:
        """End a turn once its outcome is stored; sooner, the next crash would be its too."""
        if self._inmate is not None and not self._holds(self._inmate):
            self._inmate = None
            self._turn.release()
            if self.alone:
                self.alone = False
                self._resume()
