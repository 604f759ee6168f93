"""Announces items that were added in callers' transactions, once those have committed.

A transaction that sends NOTIFY holds a server-wide lock through its commit, so many of them
take turns at the disk. A busy producer therefore leaves NOTIFY out, and follows up from here.
"""

import asyncio
from collections import deque
from contextlib import suppress
from contextvars import Context
from time import monotonic

from aioqueue._concurrency.tasks import finish
from aioqueue._model.errors import AioqueueError
from aioqueue._storage.caller import Caller

_BUSY_SECONDS = 0.01
_PAUSE = 0.004
_LONGEST_PAUSE = 0.25


class Announcer:
    """`is_busy` and `follow` may be called from any thread."""

    def __init__(self, database: Caller) -> None:
        self._database = database
        self._loop = asyncio.get_running_loop()
        self._last_inline = 0.0
        self._new: deque[tuple[int, str, int]] = deque()
        self._active = False
        self._tasks: set[asyncio.Task[None]] = set()

    def is_busy(self) -> bool:
        """If not, the caller's own transaction should notify, which is quickest."""
        now = monotonic()
        if now - self._last_inline < _BUSY_SECONDS:
            return True
        self._last_inline = now
        return False

    def follow(self, transaction: int, queue: str, due_microseconds: int) -> None:
        self._new.append((transaction, queue, due_microseconds))
        if not self._active:
            self._active = True
            with suppress(RuntimeError):  # the app has closed meanwhile
                self._loop.call_soon_threadsafe(self._start, context=Context())

    async def close(self) -> None:
        await asyncio.sleep(0)
        await finish(self._tasks, 0.05)

    def _start(self) -> None:
        self._tasks.add(task := asyncio.create_task(self._run()))
        task.add_done_callback(self._tasks.discard)

    async def _run(self) -> None:
        waiting: dict[tuple[int, str], int] = {}
        pause = _PAUSE
        while True:
            await asyncio.sleep(pause)
            pause = _PAUSE if self._new else min(pause * 1.5, _LONGEST_PAUSE)
            while self._new:
                transaction, queue, due = self._new.popleft()
                waiting[transaction, queue] = min(due, waiting.get((transaction, queue), due))
            if not waiting:
                self._active = False
                if not self._new:  # nothing slipped in just before that
                    return
                continue
            transactions, queues = zip(*waiting, strict=True)
            still_open = set()
            with suppress(AioqueueError):  # workers also poll, so a lost hint only costs time
                still_open = set(
                    await self._database.value(
                        "announce_ended", transactions, queues, [*waiting.values()]
                    )
                )
            waiting = {key: due for key, due in waiting.items() if key[0] in still_open}
