"""Lets `drain` see the exceptions of handlers."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial
from typing import Any

from aioqueue._engine import outcome
from aioqueue._engine.handler import Call, Handler
from aioqueue._model.errors import AioqueueError, DelayedRequeue, Requeue
from aioqueue.integrations._failure import failure


class NotDrained(AioqueueError):
    """`drain` gave up, because the queues keep refilling or the engine could not go on."""


class Seen:
    """The first error, and the latest control exception."""

    error: BaseException | None = None
    control: BaseException | None = None

    def note(self, error: BaseException, cause: BaseException | None) -> None:
        if cause is None:
            self.control = error
        elif self.error is None:
            self.error = cause
            if not isinstance(cause, Exception):  # it would cancel the test, or end its process
                self.error = NotDrained(f"a handler raised {cause!r}")
                self.error.__cause__ = cause


class Watched(Handler):
    """Keeps the exceptions that the engine would only log."""

    def watch(self, seen: Seen) -> None:
        self._seen = seen
        self.decode = partial(self._decode, self.decode)

    @asynccontextmanager
    async def open(self) -> AsyncIterator[Call]:
        try:
            async with super().open() as call:
                yield partial(self._watched, call)
        except Exception as error:
            self._seen.note(error, error if outcome.is_failure(outcome.meaning(error)) else None)
            raise

    def _decode(self, decode: Any, text: str) -> Any:
        try:
            return decode(text)
        except Exception as error:
            self._seen.note(error, error)
            raise

    async def _watched(self, call: Call, data: Any) -> Any:
        try:
            return await call(data)
        except BaseException as error:
            self._seen.note(error, failure(error))
            if isinstance(outcome.meaning(error), Requeue):
                raise DelayedRequeue from error  # to the next round, rather than be paced
            raise
