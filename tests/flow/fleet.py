"""Two apps with the same workers. They share only the database, as two processes would."""

import asyncio
from collections import Counter
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager

from tests.support import eventually


class Fleet:
    def __init__(self, apps, mode):
        self.apps = apps
        self.app = apps[0]
        self.mode = mode

    def serve(self, handler, name="jobs", **options):
        """Register `handler` on every app, and return its queue."""
        for app in self.apps:
            app.worker(name, **options)(handler)
        return self.app.queue(name)

    def record(self, name="jobs", **options):
        """A queue, and the list that its worker appends the data to."""
        seen = []

        async def handler(data):
            seen.append(data)

        return self.serve(handler, name, **options), seen

    @asynccontextmanager
    async def running(self):
        """Work in the background: as daemons, or as one cron run after another."""
        if self.mode == "working":
            async with AsyncExitStack() as stack:
                for app in self.apps:
                    await stack.enter_async_context(app.working())
                yield
            return
        stop = asyncio.Event()

        async def crontab(app):
            while not stop.is_set():
                await app.cron(stop=stop)
                await asyncio.sleep(0.02)

        crontabs = asyncio.gather(*map(crontab, self.apps))
        try:
            yield
        finally:
            stop.set()
            await crontabs

    async def drain(self, held=None):
        """Run all that can run now. Under cron, each app gets a single run to do it in.

        `held` is an item that the test itself has claimed.
        """
        if self.mode == "cron":
            await asyncio.gather(*(app.cron() for app in self.apps))
            return

        async def look():
            queues = map(self.app.queue, self.app.workers)
            return [item for queue in queues for item in await queue.items(limit=10_000)]

        async def idle():
            items = await look()
            others = [item for item in items if not (held and item.id == held.id)]
            busy = any(item.state in ("ready", "running") for item in others)
            return not busy and items == await look()

        async with self.running():
            await eventually(idle)

    async def finish(self, *queues):
        """Run until `queues` hold nothing unfinished, retries and delays included."""
        async with self.running():
            for queue in queues:
                await emptied(queue)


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


async def emptied(queue):
    async def empty():
        return await queue.number_of_items() == 0

    await eventually(empty)


async def states(queue, *ids):
    """The state of each item; None for one that left no record."""
    return [item and item.state for item in [await queue.get_item(id) for id in ids]]


async def reaches(queue, id, state):
    async def arrived():
        return await states(queue, id) == [state]

    await eventually(arrived)


async def crash(queue, count=1):
    """Do to the next items what a dying worker does: claim them, and let the lease lapse."""
    items = await queue.claim_items(count, lease_time=0.01)
    assert len(items) == count
    for item in items:
        await reaches(queue, item.id, "ready")
    return items


async def waits_for_lock(observer, count=1):
    """Return once `count` statements of this role are waiting for a lock."""
    query = "select count(distinct pid) >= $1 from pg_locks where not granted"
    await eventually(lambda: observer.fetchval(query, count))
