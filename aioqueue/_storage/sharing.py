"""Calls of one kind that arrive together share one statement and one commit, with no timer."""

import asyncio
from collections.abc import Awaitable, Callable, Hashable, Sequence
from contextvars import Context
from typing import Any, TypeVar

from aioqueue._concurrency.tasks import finish
from aioqueue._model.errors import DatabaseError, DatabaseUnavailable

Q = TypeVar("Q")
R = TypeVar("R")
Send = Callable[[list[Q]], Awaitable[Sequence[R]]]
_Waiter = tuple[Any, asyncio.Future[Any]]

_MOST_SHARED = 500


class Sharing:
    def __init__(self) -> None:
        self._lines: dict[Hashable, list[_Waiter]] = {}
        self._tasks: set[asyncio.Task[None]] = set()

    def call(self, kind: Hashable, send: Send[Q, R], request: Q) -> Awaitable[R]:
        """`send` answers many requests in order. Any caller's must do for all of its kind."""
        loop = asyncio.get_running_loop()
        if (line := self._lines.get(kind)) is None:
            line = self._lines[kind] = []
            # A task of its own, so that one caller's cancellation cannot harm the others.
            serving = self._serve(kind, send, line)
            self._tasks.add(asyncio.Task(serving, loop=loop, context=Context()))
        future: asyncio.Future[R] = loop.create_future()
        line.append((request, future))
        return future

    async def close(self) -> None:
        await finish(self._tasks, 2)

    async def _serve(self, kind: Hashable, send: Send[Q, R], line: list[_Waiter]) -> None:
        group: list[_Waiter] = []
        try:
            while line:
                group = [waiter for waiter in line[:_MOST_SHARED] if not waiter[1].done()]
                del line[:_MOST_SHARED]
                if group:
                    await _deliver(send, group)
        except BaseException:
            _fail(group + line, DatabaseUnavailable("the app closed before Postgres answered"))
            raise
        finally:
            del self._lines[kind]
            self._tasks.discard(asyncio.current_task())


async def _deliver(send: Send[Q, R], group: list[_Waiter]) -> None:
    try:
        answers = await send([request for request, _ in group])
    except Exception as error:
        if isinstance(error, DatabaseError) and len(group) > 1:
            # Nothing was committed, and the cause may be a single request.
            for waiter in group:
                await _deliver(send, [waiter])
        else:
            _fail(group, error)
    else:
        for (_, future), answer in zip(group, answers, strict=True):
            if not future.done():
                future.set_result(answer)


def _fail(waiters: list[_Waiter], error: Exception) -> None:
    for _, future in waiters:
        if not future.done():
            future.set_exception(error)
