"""Where an app's queues live, and what it has open on each event loop."""

import asyncio
import os
import threading
import weakref
from collections.abc import AsyncIterator, Callable, Coroutine, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack, ExitStack, asynccontextmanager
from dataclasses import dataclass, field
from typing import Any, TypeVar

import anyio

from aioqueue._embedded import serve
from aioqueue._model import checks
from aioqueue._model.errors import ConfigurationError, DatabaseUnavailable
from aioqueue._model.loop_thread import LoopThread
from aioqueue._storage import schema as schemas
from aioqueue._storage.dsn import resolve
from aioqueue._storage.store import Store
from aioqueue._workers.hosted import Hosted
from aioqueue._workers.services import Catalog, Container

T = TypeVar("T")
Dsn = str | Callable[[], str]


@dataclass(frozen=True)
class Settings:
    dsn: Dsn | None = field(repr=False)
    schema: str
    migrate: bool
    databases: Mapping[str, Dsn] = field(repr=False)

    def __post_init__(self) -> None:
        schemas.check_name(self.schema)
        for name, dsn in self.databases.items():
            if not dsn:
                raise ConfigurationError(f"databases[{checks.queue_name(name)!r}] has no DSN")


class Session:
    """An app's stores and services on one event loop."""

    def __init__(self, settings: Settings, catalog: Catalog) -> None:
        self.users = 0
        self.container = Container(catalog)
        self.stores: list[Store] = []
        """The default one first."""
        self.by_queue: dict[str, Store] = {}
        self.host = Hosted(self._open(settings))

    def store(self, queue: str) -> Store:
        return self.by_queue.get(queue) or self.stores[0]

    async def prepare(self) -> list[DatabaseUnavailable]:
        """Connect to every database. Returns the outages, which may pass, and raises the rest."""
        results = await asyncio.gather(*(s.prepare() for s in self.stores), return_exceptions=True)
        for result in results:
            if result is not None and not isinstance(result, DatabaseUnavailable):
                raise result
        return [result for result in results if isinstance(result, DatabaseUnavailable)]

    @asynccontextmanager
    async def _open(self, settings: Settings) -> AsyncIterator[None]:
        async with AsyncExitStack() as stack:
            by_dsn: dict[str, Store] = {}
            for queue, given in [("", settings.dsn), *sorted(settings.databases.items())]:
                if (dsn := resolve(given)) not in by_dsn:
                    served = await stack.enter_async_context(_served(dsn))
                    store = Store(served, settings.schema, migrate=settings.migrate, label=queue)
                    stack.push_async_callback(store.close)
                    by_dsn[dsn] = store
                self.by_queue[queue] = by_dsn[dsn]
            self.stores = list(by_dsn.values())
            for store in self.stores:
                store.one_of_several = len(self.stores) > 1
            stack.push_async_callback(self.container.close)
            yield


class Databases:
    def __init__(self, settings: Settings, catalog: Catalog) -> None:
        self.settings = settings
        self._catalog = catalog
        self._sessions: dict[asyncio.AbstractEventLoop, Session] = {}
        self._bridge: _Bridge | None = None

    def session(self) -> Session:
        session = self._sessions.get(asyncio.get_running_loop())
        if session is None or not session.stores:
            raise ConfigurationError(
                "the app is open on another event loop: use `async with app` on this one too, "
                "or `queue.sync`"
                if any(each.users for each in self._sessions.values())
                else "the app is not open: wrap this in `async with app:`, or use `queue.sync`"
            )
        return session

    async def enter(self) -> Session:
        """Resolves addresses and starts an embedded server, but connects to nothing."""
        loop = asyncio.get_running_loop()
        session = self._sessions.get(loop)
        if session is None or not session.users:
            session = self._sessions[loop] = Session(self.settings, self._catalog)
        session.users += 1
        try:
            await session.host.value()
        except BaseException:
            await self.exit()
            raise
        return session

    async def exit(self) -> None:
        loop = asyncio.get_running_loop()
        if (session := self._sessions.get(loop)) is None:
            raise ConfigurationError("the app was opened on another event loop: close it there")
        session.users -= 1
        if not session.users:
            try:
                with anyio.CancelScope(shield=True):
                    await session.host.close()
            finally:
                if self._sessions.get(loop) is session:
                    del self._sessions[loop]

    @asynccontextmanager
    async def opened(self) -> AsyncIterator[Session]:
        session = await self.enter()
        try:
            yield session
        finally:
            await self.exit()

    def change(self, settings: Settings) -> None:
        if any(session.users for session in self._sessions.values()):
            raise ConfigurationError("the app is open: change its database before `async with app`")
        self.settings = settings
        if self._bridge is not None:
            self._bridge.close()
            self._bridge = None

    def blocking(self, coroutine: Coroutine[Any, Any, T]) -> T:
        """Run `coroutine` for code that has no event loop, on a thread that this app keeps."""
        try:
            future = self._bridged().thread.submit(coroutine)
        except BaseException:
            coroutine.close()
            raise
        try:
            return future.result()
        except BaseException:
            future.cancel()  # after Ctrl+C, say
            raise

    def blocking_session(self) -> Session:
        return self._bridged().session

    def _bridged(self) -> "_Bridge":
        if self._bridge is None or self._bridge.pid != os.getpid():
            with _Bridge.lock:
                if self._bridge is None or self._bridge.pid != os.getpid():
                    self._bridge = _Bridge(self.settings, self._sessions)
                    weakref.finalize(self, self._bridge.close)
        return self._bridge


class _Bridge:
    """A session on a loop in a background thread."""

    lock = threading.Lock()
    inherited: "list[_Bridge]" = []  # noqa: RUF012

    def __init__(self, settings: Settings, sessions: dict[Any, Session]) -> None:
        async def start() -> Session:
            session = Session(settings, Catalog())
            await session.host.value()
            return session

        self.pid = os.getpid()
        self.thread = LoopThread("aioqueue-sync")
        try:
            self.session = self.thread.submit(start()).result()
        except BaseException:
            self.thread.stop()
            raise
        self._sessions = sessions
        sessions[self.thread.loop] = self.session

    def close(self) -> None:
        if self.pid != os.getpid():
            # Its sockets are the parent's too. Even collecting them would end its connections.
            self.inherited.append(self)
        elif self._sessions.pop(self.thread.loop, None):
            self.thread.stop()  # which cancels the session's task, and so closes it
            self.thread.join(10)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lambda: setattr(_Bridge, "lock", threading.Lock()))


@asynccontextmanager
async def _served(dsn: str) -> AsyncIterator[str]:
    if not dsn.startswith("embedded:"):
        yield dsn
        return
    # One thread does both, so a start that is cancelled half-way is still followed by its stop.
    thread, stack = ThreadPoolExecutor(1), ExitStack()
    try:
        yield await asyncio.wrap_future(
            thread.submit(stack.enter_context, serve(dsn.removeprefix("embedded:")))
        )
    finally:
        try:
            stopped = thread.submit(stack.close)
        except RuntimeError:  # the interpreter is exiting
            stack.close()
        else:
            thread.shutdown(wait=False)
            await asyncio.shield(asyncio.wrap_future(stopped))
