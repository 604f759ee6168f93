"""SIGTERM and SIGINT: the first stops gently, and the second at once."""

import asyncio
import logging
import os
import signal
import socket
import threading
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from math import inf
from queue import SimpleQueue

from aioqueue._cli.mistakes import COULD_NOT
from aioqueue._cli.process import exit_abruptly

log = logging.getLogger("aioqueue")

# What a stop gets after `stop_timeout`, to hand items back and close services.
CLOSING_SECONDS = 4
_SIGNALS = (signal.SIGTERM, signal.SIGINT)


class Stop(asyncio.Event):
    """Set by a signal. A second one, or a stop that overruns, ends the process."""

    def __init__(
        self, timeout: float, *, closing: float = CLOSING_SECONDS, announce: bool = True
    ) -> None:
        super().__init__()
        self._timeout = timeout
        self._closing = closing
        self._announce = announce
        self._running_loop = asyncio.get_running_loop()
        self._heard: Counter[str] = Counter()
        self._requests: SimpleQueue[None] = SimpleQueue()
        threading.Thread(target=self._enforce, name="aioqueue-stop", daemon=True).start()

        # Python's handlers wait for the main thread, which may be stuck in a library's C code,
        # so a thread listens too. It hears nothing if the app takes the wake-up socket for itself.
        for number in _SIGNALS:
            signal.signal(number, lambda number, _: self._hear(number, "handler"))
        self._reader, self._writer = socket.socketpair()
        self._writer.setblocking(False)
        self._previous = signal.set_wakeup_fd(self._writer.fileno())
        threading.Thread(target=self._listen, name="aioqueue-signals", daemon=True).start()
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(
                before=_hold_signals, after_in_parent=_let_signals, after_in_child=_reset_signals
            )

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

    def _listen(self) -> None:
        while data := self._reader.recv(1):
            if data[0] in _SIGNALS:
                self._hear(data[0], "thread")
            elif self._previous != -1:
                with suppress(OSError):
                    os.write(self._previous, data)

    def _hear(self, number: int, by: str) -> None:
        self._heard[by] += 1
        if self._heard[by] > 1:
            exit_abruptly(128 + number)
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
        level = logging.INFO if self._announce and self._heard else logging.DEBUG
        message = f"stopping within {self._timeout:g} s; a second signal exits at once"
        self._running_loop.call_soon(log.log, level, message)  # by then it is true


def _hold_signals() -> None:
    signal.pthread_sigmask(signal.SIG_BLOCK, _SIGNALS)


def _let_signals() -> None:
    signal.pthread_sigmask(signal.SIG_UNBLOCK, _SIGNALS)


def _reset_signals() -> None:
    """A signal to a handler's forked child must end that child, and not stop this process."""
    signal.set_wakeup_fd(-1)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    _let_signals()
