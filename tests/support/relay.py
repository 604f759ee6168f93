"""A TCP relay to Postgres that can fail in the ways a network does."""

import asyncio
import threading
from concurrent.futures import Future
from contextlib import suppress
from urllib.parse import urlsplit

from tests.support.addresses import HOST, through


class Relay:
    """`with Relay(dsn) as relay:` gives `relay.dsn`, which leads to `dsn` until told otherwise.

    It runs in its own thread, so a blocked event loop does not stop it. A method has taken effect
    when it returns. Set `delay` to add that many seconds in each direction.
    """

    def __init__(self, dsn, *, delay=0.0):
        self.delay = delay
        self.dropped = 0  # bytes of replies thrown away
        self._target = dsn
        self._links = set()
        self._is_cut = self._drops_replies = False
        self._flowing = asyncio.Event()
        self._closing = asyncio.Event()

    def __enter__(self):
        listening = Future()
        self._thread = threading.Thread(
            target=lambda: asyncio.run(self._serve(listening)), name="relay", daemon=True
        )
        self._thread.start()
        self.port = listening.result(30)
        self.dsn = through(self._target, self.port)
        return self

    def __exit__(self, *_):
        self._loop.call_soon_threadsafe(self._closing.set)
        self._thread.join()

    @property
    def connections(self):
        """How many are open now."""
        return len(self._links)

    def cut(self):
        """Break every connection, and each new one until `restore`."""
        self._call(self._cut())

    def freeze(self):
        """Go silent: connections stay open, and what they send arrives after `restore`."""
        self._call(self._freeze())

    def drop_replies(self):
        """Let requests through but lose the answers. `restore` breaks connections that lost one."""
        self._drops_replies = True

    def restore(self):
        """Undo `cut`, `freeze` and `drop_replies`."""
        self._call(self._restore())

    def _call(self, coroutine):
        asyncio.run_coroutine_threadsafe(coroutine, self._loop).result()

    async def _cut(self):
        self._is_cut = True
        await _break(self._links)

    async def _freeze(self):
        self._flowing.clear()

    async def _restore(self):
        self._is_cut = self._drops_replies = False
        self._flowing.set()
        await _break(link for link in self._links if link.damaged)

    async def _serve(self, listening):
        self._loop = asyncio.get_running_loop()
        self._flowing.set()
        async with await asyncio.start_server(self._accept, HOST, 0, backlog=1024) as server:
            listening.set_result(server.sockets[0].getsockname()[1])
            await self._closing.wait()
            # A connection that is only half accepted when the loop ends would stay open.
            self._loop.remove_reader(server.sockets[0])
            await self._cut()
            while others := asyncio.all_tasks() - {asyncio.current_task()}:
                await asyncio.wait(others)

    async def _accept(self, requests, client):
        link = _Link(client)
        self._links.add(link)
        try:
            with suppress(OSError, ExceptionGroup, asyncio.CancelledError):
                if not self._is_cut:
                    await self._join(link, requests, client)
        finally:
            self._links.remove(link)
            for writer in link.writers:
                writer.transport.abort()

    async def _join(self, link, requests, client):
        target = urlsplit(self._target)
        replies, server = await asyncio.open_connection(target.hostname, target.port or 5432)
        link.writers.append(server)
        async with asyncio.TaskGroup() as tasks:
            for reader, writer in (requests, server), (replies, client):
                in_flight = asyncio.Queue(256)
                tasks.create_task(self._receive(reader, in_flight))
                tasks.create_task(self._deliver(in_flight, writer, link, writer is client))

    async def _receive(self, reader, in_flight):
        while True:
            try:
                chunk = await reader.read(1 << 16)
            except OSError:
                chunk = b""
            await in_flight.put((self._loop.time() + self.delay, chunk))
            if not chunk:
                return

    async def _deliver(self, in_flight, writer, link, is_reply):
        while True:
            due, chunk = await in_flight.get()
            if (wait := due - self._loop.time()) > 0:
                await asyncio.sleep(wait)
            await self._flowing.wait()
            if not chunk:
                writer.write_eof()
                return
            if is_reply and self._drops_replies:
                link.damaged = True
                self.dropped += len(chunk)
            else:
                writer.write(chunk)
                await writer.drain()


class _Link:
    def __init__(self, client):
        self.task = asyncio.current_task()
        self.writers = [client]
        self.damaged = False


async def _break(links):
    tasks = [link.task for link in links]
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks)
