"""Runs blocking calls in threads, at a third of the cost of `loop.run_in_executor`."""

import asyncio
import threading
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from contextvars import copy_context
from functools import partial
from queue import SimpleQueue
from typing import Any, TypeVar

T = TypeVar("T")

# The error travels in a list, since a future cannot carry every kind of exception.
_Answer = tuple[Any, list[BaseException]]


class Threads:
    """Starts as many as run at once. Calls that end together wake the loop once."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._loop = asyncio.get_running_loop()
        self._calls: SimpleQueue[tuple[Callable[[], Any], asyncio.Future[_Answer]] | None]
        self._calls = SimpleQueue()
        self._answers: deque[tuple[asyncio.Future[_Answer], _Answer]] = deque()
        self._started = self._busy = 0
        self._woken = False

    async def run(self, function: Callable[..., T], *args: Any) -> T:
        if self._busy == self._started:
            threading.Thread(target=self._serve, name=self._name, daemon=True).start()
            self._started += 1
        self._busy += 1
        future: asyncio.Future[_Answer] = self._loop.create_future()
        self._calls.put((partial(copy_context().run, function, *args), future))
        result, errors = await future
        if errors:
            raise errors.pop()
        return result  # type: ignore[no-any-return]

    def close(self) -> None:
        """Each thread ends once it is idle."""
        for _ in range(self._started):
            self._calls.put(None)

    def _serve(self) -> None:
        while call := self._calls.get():
            self._answers.append((call[1], _answer(call[0])))
            del call
            if not self._woken:
                self._woken = True
                with suppress(RuntimeError):  # the loop has closed
                    self._loop.call_soon_threadsafe(self._deliver)

    def _deliver(self) -> None:
        self._woken = False
        while self._answers:
            future, answer = self._answers.popleft()
            self._busy -= 1
            if not future.done():
                future.set_result(answer)


def _answer(function: Callable[[], Any]) -> _Answer:
    try:
        return function(), []
    except BaseException as error:
        return None, [error]
