"""The life of the process: its event loop, its signals, and an exit that nothing can hold up."""

import asyncio
import logging
import os
import signal
import sys
import threading
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from math import inf
from queue import SimpleQueue
from typing import NoReturn

from aioqueue._cli.mistakes import COULD_NOT, INTERRUPTED, explain
from aioqueue._cli.output import note

log = logging.getLogger("aioqueue")

# What a stop gets after `stop_timeout`, to hand items back and close services.
CLOSING_SECONDS = 4
_LEFTOVER_SECONDS = 1

before_abrupt_exit: list[Callable[[], object]] = []


def run(body: Awaitable[int | None]) -> int:
    """Like `asyncio.run`, but a task or thread that will not end cannot keep the process alive."""
    loop = _new_loop()
    asyncio.set_event_loop(loop)
    try:
        code = loop.run_until_complete(body) or 0
    except KeyboardInterrupt:
        code = INTERRUPTED
    except Exception as error:
        code = explain(error)
    closing = loop.create_task(_close(asyncio.all_tasks(loop)))
    loop.run_until_complete(asyncio.wait([closing], timeout=_LEFTOVER_SECONDS))
    if not closing.done():
        exit_abruptly(code)
    loop.close()
    return code


def exit_abruptly(code: int, reason: str | None = None) -> NoReturn:
    def last_words() -> None:
        for step in before_abrupt_exit:
            step()
        with suppress(OSError, ValueError):
            if reason:
                note(reason)
            sys.stdout.flush()

    # In a thread, because whatever is stuck may hold a lock that these need.
    thread = threading.Thread(target=last_words, daemon=True)
    thread.start()
    thread.join(0.5)
    os._exit(code)


class Stop(asyncio.Event):
    """Set by SIGTERM or SIGINT. A second signal, or a stop that overruns, ends the process."""

    def __init__(
        self, timeout: float, *, closing: float = CLOSING_SECONDS, announce: bool = True
    ) -> None:
        super().__init__()
        self._timeout = timeout
        self._closing = closing
        self._announces = announce
        self._running_loop = asyncio.get_running_loop()
        self._signalled = False
        self._requests: SimpleQueue[None] = SimpleQueue()
        threading.Thread(target=self._enforce, name="aioqueue-stop", daemon=True).start()
        # Not the loop's own handlers, which a handler that blocks the loop would silence.
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, self._on_signal)
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=_default_signals)

    def request(self) -> None:
        """Begin to stop. Safe in any thread, and in a signal handler."""
        self._requests.put(None)

    @contextmanager
    def interrupting(self) -> Iterator[None]:
        """Leave this block at once on a stop, as there is nothing in it to finish."""
        task = asyncio.current_task()
        assert task is not None

        async def interrupt() -> None:
            await self.wait()
            task.cancel()

        watcher = asyncio.create_task(interrupt())
        try:
            yield
        except asyncio.CancelledError:
            if not watcher.done() or task.uncancel():
                raise
        finally:
            watcher.cancel()

    def _on_signal(self, number: int, _: object) -> None:
        if self._signalled:
            exit_abruptly(128 + number)
        self._signalled = True
        self.request()

    def _enforce(self) -> None:
        self._requests.get()
        with suppress(RuntimeError):  # the loop has closed
            self._running_loop.call_soon_threadsafe(self._begin)
        if self._timeout != inf:
            time.sleep(self._timeout + self._closing)
            exit_abruptly(
                COULD_NOT,
                "Error: gave up waiting for a handler or service to stop; "
                "unfinished items come back when their leases lapse",
            )

    def _begin(self) -> None:
        self.set()
        level = logging.INFO if self._announces and self._signalled else logging.DEBUG
        message = f"stopping within {self._timeout:g} s; a second signal exits at once"
        self._running_loop.call_soon(log.log, level, message)  # by then it is true


def _default_signals() -> None:
    """A handler's forked child must still die of `terminate()`."""
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    signal.signal(signal.SIGINT, signal.default_int_handler)


def _new_loop() -> asyncio.AbstractEventLoop:
    try:
        import uvloop
    except ImportError:
        return asyncio.new_event_loop()
    return uvloop.new_event_loop()


async def _close(tasks: set[asyncio.Task[object]]) -> None:
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)
    loop = asyncio.get_running_loop()
    await loop.shutdown_asyncgens()
    await loop.shutdown_default_executor()
