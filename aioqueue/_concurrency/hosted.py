"""Keeps users' start-up and clean-up code in one task, whichever tasks ask for them."""

import asyncio
from contextlib import AbstractAsyncContextManager
from contextvars import Context
from typing import Any, Generic, TypeVar

from aioqueue._model.failure import summary

T = TypeVar("T")


class Hosted(Generic[T]):
    """Enters a context manager in a task of its own. Task groups and cancel scopes need that."""

    def __init__(self, manager: AbstractAsyncContextManager[T]) -> None:
        self._value: asyncio.Future[T] = asyncio.get_running_loop().create_future()
        self._closing = asyncio.Event()
        self._task = asyncio.create_task(self._host(manager), context=Context())

    async def value(self) -> T:
        """Wait until it has been entered, and raise what entering raised."""
        either: list[asyncio.Future[Any]] = [self._value, self._task]
        await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
        if not self._value.done():
            raise self._task.result() or RuntimeError("it ended without a value")
        return self._value.result()

    async def close(self) -> Exception | None:
        """Leave it, and return what leaving raised. Cancelling this cancels the clean-up."""
        entered = self._value.done()
        self._closing.set()
        if not entered:
            self._task.cancel()
        try:
            await asyncio.wait([self._task])
        finally:
            self._task.cancel()
        return self._task.result() if entered and not self._task.cancelled() else None

    async def _host(self, manager: AbstractAsyncContextManager[T]) -> Exception | None:
        try:
            async with manager as value:
                self._value.set_result(value)
                await self._closing.wait()
        except Exception as error:
            return error
        except (asyncio.CancelledError, SystemExit, BaseExceptionGroup) as error:
            # Users' code must not end the process, or pass for a cancellation of its caller.
            failure = RuntimeError(summary(error))
            failure.__cause__ = error
            return failure
        return None
