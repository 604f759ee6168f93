"""An app's sessions: one for each event loop that has opened it, and one for blocking calls."""

import asyncio
import os
import threading
import weakref
from collections.abc import AsyncIterator, Coroutine
from contextlib import asynccontextmanager
from typing import Any, TypeVar

import anyio

from aioqueue._concurrency.loop_thread import LoopThread
from aioqueue._model.errors import ConfigurationError
from aioqueue._session import Session, Settings
from aioqueue._workers.services import Catalog

T = TypeVar("T")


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
