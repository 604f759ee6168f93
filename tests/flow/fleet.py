"""Two apps with the same workers. They share only the database, as two processes would."""

import asyncio
from contextlib import AsyncExitStack, asynccontextmanager

from tests.support import eventually
from tests.support.items import emptied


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
