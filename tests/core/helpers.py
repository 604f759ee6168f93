"""What the tests of the core share."""

import asyncio
import inspect
from dataclasses import dataclass

COUNTS = ("done", "retried", "failed", "requeued", "released")


@dataclass
class Point:
    x: int
    y: int = 0


def outcome(report):
    """How a queue's run ended, and its counts that are not zero."""
    return report.ended, {name: n for name in COUNTS if (n := getattr(report, name))}


def collect(app, name="q", **options):
    """Register a worker that appends its payloads to the returned list."""
    seen = []

    @app.worker(name, **options)
    async def work(data):
        seen.append(data)

    return seen


async def payloads(queue, state=None):
    return [item.data for item in await queue.items(state)]


async def claim_all(queue):
    """The payloads that are claimable now, in the order in which they come."""
    return [item.data for item in await queue.claim_items(1000)]


async def forever():
    await asyncio.Event().wait()


class InThread:
    """A `queue.sync` that is awaited, so that one test serves both interfaces."""

    def __init__(self, queue):
        self._sync = queue.sync

    def __getattr__(self, name):
        method = getattr(self._sync, name)
        assert not inspect.iscoroutinefunction(method)
        return lambda *args, **kwargs: asyncio.to_thread(method, *args, **kwargs)
