"""Connections that are either known to be clean or thrown away.

asyncpg's own pool tries to repair a connection after a cancellation or a timeout, which hangs
on a silent peer and can hide an open transaction. This one never does.
"""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from time import monotonic
from typing import Any

import asyncpg
from asyncpg import Record

from aioqueue._concurrency.tasks import finish
from aioqueue._model.errors import DatabaseError
from aioqueue._storage.connections import Connection, connect
from aioqueue._storage.driver_errors import DRIVER_ERRORS, translate
from aioqueue._storage.dsn import Address

# Nothing was written, so it is safe to try again; new connections find a new primary.
_ROLLED_BACK = (asyncpg.ReadOnlySQLTransactionError, asyncpg.DeadlockDetectedError)
_TRIES = 3
# Firewalls forget quiet connections without telling either end.
_LONGEST_IDLE = 120


class Pool:
    """At most `size` connections, opened on demand and used for one statement at a time."""

    def __init__(
        self,
        address: Address,
        size: int,
        verify: Callable[[Connection], Awaitable[None]] | None = None,
    ) -> None:
        self.size = size
        self._address = address
        self._verify = verify
        self._turns = asyncio.Semaphore(size)
        self._idle: list[Connection] = []
        self._closing: set[asyncio.Task[None]] = set()
        self._pooled = False
        self._closed = False

    async def fetch(self, sql: str, args: Sequence[Any], timeout: float | None) -> list[Record]:
        async with self._turns:
            for _ in range(_TRIES):
                try:
                    return await self._try(sql, args, timeout)
                except DRIVER_ERRORS as error:
                    failure = translate(error, self._address)
                    if not isinstance(failure, DatabaseError):
                        self._drop_idle()  # they most likely share its fate
                    if not isinstance(error, _ROLLED_BACK):
                        break
        raise failure

    async def close(self) -> None:
        self._closed = True
        self._drop_idle()
        await finish(self._closing, 0.2)

    async def _try(self, sql: str, args: Sequence[Any], timeout: float | None) -> list[Record]:
        connection = self._take() or await self._open()
        try:
            rows = await _fetch(connection, sql, args, timeout)
        except (asyncio.CancelledError, TimeoutError):
            self._abandon(connection)
            raise
        except BaseException:
            connection.terminate()
            raise
        connection.idle_since = monotonic()
        self._idle.append(connection)
        if self._closed:
            self._drop_idle()
        return rows

    def _abandon(self, connection: Connection) -> None:
        """Closing, unlike terminating, first cancels a statement that may be waiting for a lock."""

        async def close() -> None:
            async with asyncio.timeout(2):
                await connection.close()

        def forget(task: asyncio.Task[None]) -> None:
            self._closing.discard(task)
            connection.terminate()
            _ = task.cancelled() or task.exception()

        self._closing.add(task := asyncio.create_task(close()))
        task.add_done_callback(forget)
        if self._closed:
            task.cancel()

    def _take(self) -> Connection | None:
        while self._idle:
            connection = self._idle.pop()
            if not connection.is_closed() and monotonic() - connection.idle_since < _LONGEST_IDLE:
                return connection
            connection.terminate()
        return None

    async def _open(self) -> Connection:
        connection = await connect(self._address, pooled=self._pooled)
        self._pooled = connection.pooled
        try:
            if self._verify is not None:
                await self._verify(connection)
        except BaseException:
            connection.terminate()
            raise
        return connection

    def _drop_idle(self) -> None:
        while self._idle:
            self._idle.pop().terminate()


async def _fetch(
    connection: Connection, sql: str, args: Sequence[Any], timeout: float | None
) -> list[Record]:
    # The procedure sets its own level. A session setting would leak through a pooler.
    if connection.read_committed or sql.startswith("call"):
        return await connection.fetch(sql, *args, timeout=timeout)
    async with asyncio.timeout(timeout):
        # A client that freezes before its commit must not keep its locks.
        await connection.execute(
            "begin isolation level read committed; "
            "set local idle_in_transaction_session_timeout = '10s'"
        )
        rows = await connection.fetch(sql, *args)
        await connection.execute("commit")
    return rows
