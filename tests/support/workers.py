"""Workers that note what they are given, and what tests read of their runs."""

import asyncio
import logging
from collections import Counter
from contextlib import contextmanager
from dataclasses import dataclass

from tests.support.waiting import eventually

COUNTS = ("done", "retried", "failed", "requeued", "released")


@dataclass
class Point:
    x: int
    y: int = 0


def collect(app, name="q", **options):
    """Register a worker that appends its payloads to the returned list."""
    seen = []

    @app.worker(name, **options)
    async def work(data):
        seen.append(data)

    return seen


async def forever():
    await asyncio.Event().wait()


class Gate:
    """A handler that notes what it starts, and holds it while closed. It works in any thread."""

    def __init__(self, *, open=False):
        self.open = open
        self.started = []
        self.cancelled = []

    async def __call__(self, data):
        self.started.append(data)
        try:
            await eventually(lambda: self.open, 100)
        except asyncio.CancelledError:
            self.cancelled.append(data)
            raise


class Gauge:
    """Counts what is inside `with gauge.inside(name)`, and keeps the peak."""

    def __init__(self):
        self.now = Counter()
        self.peak = Counter()

    @contextmanager
    def inside(self, name=None):
        self.now[name] += 1
        self.peak[name] = max(self.peak[name], self.now[name])
        try:
            yield
        finally:
            self.now[name] -= 1


def outcome(report):
    """How a queue's run ended, and its counts that are not zero."""
    return report.ended, {name: n for name in COUNTS if (n := getattr(report, name))}


def complaints(caplog):
    return [each.getMessage() for each in caplog.records if each.levelno >= logging.WARNING]
