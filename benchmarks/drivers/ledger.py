"""The handler that every Python system runs, and the record it keeps."""

import asyncio
import time
from array import array
from base64 import b64encode
from typing import Any

LATE_SECONDS = 0.1


class Ledger:
    """Counts the runs of each numbered item.

    It is allocated in full at the start, so it adds nothing to a worker's growth. The slot
    after the last is for items numbered -1, which must never run.
    """

    def __init__(self, count: int, sleep: float = 0, timed: bool = False) -> None:
        self.sleep = sleep
        self.timed = timed
        self.runs = bytearray(count + 1)
        self.starts = array("d", [0]) * (count if timed else 0)
        self.waits = array("d", [0]) * (count if timed else 0)
        self.first = 0.0
        self.total = self.late = self.running = self.most_running = 0

    def note(self, n: int, at: float) -> None:
        """The no-op handler: record that item `n`, enqueued at time `at`, ran."""
        if not self.first:
            self.first = time.time()
        if self.timed:
            self.starts[n] = now = time.time()
            self.waits[n] = wait = now - at
            self.late += wait >= LATE_SECONDS
        self.runs[n] += 1
        self.total += 1

    async def handle(self, n: int, at: float) -> None:
        """Sleep, if the scenario asks for that, and record the item."""
        if self.sleep:
            self.first = self.first or time.time()
            self.running += 1
            self.most_running = max(self.most_running, self.running)
            await asyncio.sleep(self.sleep)
            self.running -= 1
        self.note(n, at)

    def export(self) -> dict[str, Any]:
        """The record, as JSON values."""
        return {
            "first": self.first,
            "most_running": self.most_running,
            "runs": b64encode(self.runs).decode(),
            "starts": b64encode(self.starts).decode(),
            "waits": b64encode(self.waits).decode(),
        }
