"""What a Python driver does for the harness. Imports only what every peer's environment has.

The harness writes one JSON line, `[method, arguments]`, and reads one line back.
"""

import asyncio
import json
import os
import sys
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Coroutine
from dataclasses import dataclass
from typing import Any, ClassVar

import uvloop

from benchmarks.drivers.ledger import Ledger

QUEUE = "bench"
TIMER_SLACK = 0.002


@dataclass
class Payload:
    """About 70 bytes of JSON: the item's number, when it was enqueued, and some text."""

    n: int
    at: float
    email: str


def payload(n: int, at: float) -> Payload:
    """The payload of item `n`."""
    return Payload(n, at, "customer@shop.example.com")


class Driver(ABC):
    """A system's five abstract methods, and the loops that are the same for all of them."""

    SETTINGS: ClassVar[dict[str, Any]]
    ledger: Ledger
    worker: asyncio.Task[None]

    @abstractmethod
    async def connect(self, dsn: str, install: bool) -> None:
        """Open connections, and create the system's tables if `install`."""

    @abstractmethod
    async def enqueue(self, data: Payload) -> None:
        """Commit one item."""

    @abstractmethod
    async def enqueue_many(self, data: list[Payload]) -> None:
        """Commit items through the system's fastest bulk call."""

    @abstractmethod
    async def work(self, concurrency: int | None) -> None:
        """Pass items to `self.ledger.handle` for ever. `None` leaves the concurrency free."""

    @abstractmethod
    async def unfinished(self) -> int:
        """Ask the database how many items are neither gone nor marked as finished."""

    async def open(self, dsn: str, install: bool) -> dict[str, Any]:
        """Connect, and return the settings in force."""
        self.settings = dict(self.SETTINGS)
        await self.connect(dsn, install)
        return self.settings

    async def fill(self, count: int, seconds: float | None = None) -> tuple[int, float]:
        """Enqueue `count` items in bulk, or as many as fit in `seconds`: (items, seconds)."""
        began, sent = time.time(), 0
        while sent < count and (seconds is None or time.time() - began < seconds):
            now, end = time.time(), min(count, sent + self.settings["chunk"])
            await self.enqueue_many([payload(n, now) for n in range(sent, end)])
            sent = end
        return sent, time.time() - began

    async def produce(self, tasks: int, seconds: float) -> tuple[int, float]:
        """Enqueue singly from `tasks` tasks for `seconds`: (items, seconds)."""
        began, sent = time.time(), 0

        async def producer() -> None:
            nonlocal sent
            while (now := time.time()) - began < seconds:
                sent += 1
                await self.enqueue(payload(sent - 1, now))

        await asyncio.gather(*(producer() for _ in range(tasks)))
        return sent, time.time() - began

    async def offer(self, count: int, rate: float, tick: float | None = None) -> None:
        """Enqueue on a timetable: singly, or with `tick` all that is due in one call a tick.

        An item is stamped with the time it was due, so a producer that falls behind shows as
        latency. Only the timer's own coarseness is forgiven.
        """
        began, sent = time.time(), 0
        async with asyncio.TaskGroup() as calls:
            while sent < count:
                now = time.time()
                end = min(count, int((now - began) * rate) + 1, sent + self.settings["chunk"])
                due = [
                    payload(n, min(now, began + n / rate + TIMER_SLACK)) for n in range(sent, end)
                ]
                sent = end
                if tick is None:
                    for data in due:
                        calls.create_task(self.enqueue(data))
                elif due:
                    await self.enqueue_many(due)
                wake = max(began + sent / rate, now + (tick or 0.001))
                await asyncio.sleep(wake - time.time())

    async def start(self, ledger: dict[str, Any], idle: bool = False, **options: Any) -> None:
        """Start working in the background; with `idle`, at the best settings for lone items."""
        if idle:
            self.settings |= self.settings.get("when_idle", {})
        self.ledger = Ledger(**ledger)
        self.worker = asyncio.create_task(self.work(**options))

    async def progress(self) -> int:
        """How many handlers have returned."""
        if self.worker.done():
            self.worker.result()
            raise RuntimeError("the worker stopped")
        return self.ledger.total

    async def late(self) -> int:
        """How many items started late."""
        return self.ledger.late

    async def record(self) -> dict[str, Any]:
        """What the handlers recorded."""
        return self.ledger.export()


def serve(driver: Driver) -> None:
    """Answer the harness until it closes the pipe. An error ends the process."""
    replies = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # whatever a library prints stays out of the replies

    async def answer() -> None:
        requests = asyncio.StreamReader(limit=2**24)
        await asyncio.get_running_loop().connect_read_pipe(
            lambda: asyncio.StreamReaderProtocol(requests), sys.stdin
        )
        while line := await requests.readline():
            name, arguments = json.loads(line)
            method: Callable[..., Coroutine[Any, Any, Any]] = getattr(driver, name)
            print(json.dumps(await method(**arguments)), file=replies, flush=True)

    try:
        # Not run(): that would wait for the system to shut down, which some do slowly.
        uvloop.new_event_loop().run_until_complete(answer())
    except BaseException:
        sys.excepthook(*sys.exc_info())
        os._exit(1)
    os._exit(0)
