"""Connections that are either known to be clean or thrown away.

asyncpg's own pool tries to repair a connection after a cancellation or a timeout, which hangs
on a silent peer and can hide an open transaction. This one never does.
"""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from time import monotonic
from typing import Any
from weakref import WeakKeyDictionary

import asyncpg
from asyncpg import Record

from aioqueue._model.errors import (
    AioqueueError,
    ConfigurationError,
    DatabaseError,
    DatabaseUnavailable,
    InvalidArgument,
    SchemaError,
)
from aioqueue._model.failure import summary
from aioqueue._storage.dsn import Address

DRIVER_ERRORS = (
    asyncpg.PostgresError,
    asyncpg.InterfaceError,
    asyncpg.InternalClientError,
    OSError,
)
# Lost connections, shutdowns, too many clients, and a primary that has become read-only.
_UNAVAILABLE = ("08", "57P", "53300", "25006")
# Nothing was written, so it is safe to try again; new connections find a new primary.
_ROLLED_BACK = (asyncpg.ReadOnlySQLTransactionError, asyncpg.DeadlockDetectedError)
_TRIES = 3
_TRY_NEXT_HOST = (
    OSError,
    asyncpg.PostgresConnectionError,
    asyncpg.CannotConnectNowError,
    asyncpg.TargetServerAttributeNotMatched,
)
# Firewalls forget quiet connections without telling either end.
_LONGEST_IDLE = 120
_BAD_LOGIN = ("28", "3D000")
_NO_SCHEMA = ("3F000", "42P01", "42883")

_last_reached: WeakKeyDictionary[Address, tuple[str, int]] = WeakKeyDictionary()


class Connection(asyncpg.Connection):
    __slots__ = ("idle_since", "pooled", "read_committed")

    pooled: bool
    """Whether a pooler such as PgBouncer stands in between."""
    read_committed: bool
    idle_since: float


async def connect(address: Address, *, pooled: bool = False) -> Connection:
    connection = await _reach(address, {"statement_cache_size": 0} if pooled else {})
    try:
        # The row count carries the answer: a pooler may not support prepared statements.
        async with asyncio.timeout(10):
            status = await connection.execute(
                "select from generate_series(1, "
                "2 * (current_setting('transaction_isolation') = 'read committed')::int "
                f"+ (pg_backend_pid() <> {connection.get_server_pid()})::int)"
            )
    except BaseException:
        connection.terminate()
        raise
    connection.read_committed, connection.pooled = map(bool, divmod(int(status.split()[1]), 2))
    if connection.pooled and not pooled:
        connection.terminate()
        return await connect(address, pooled=True)
    _teach_arrays(connection)
    return connection


def _teach_arrays(connection: Connection) -> None:
    """Spare asyncpg its look-up of these types: it is slow, and sets `jit` behind a pooler."""
    with suppress(Exception):  # not public API, and the look-up still works
        settings: Any = connection.get_settings()
        common: dict[str, Any] = dict.fromkeys(("range_subtype", "attrtypoids", "basetype"))
        common |= {"ns": "pg_catalog", "elemdelim": b","}
        settings.register_data_types(
            [
                common | {"oid": 1016, "name": "_int8", "elemtype": 20},
                common | {"oid": 1022, "name": "_float8", "elemtype": 701},
            ]
        )


async def _reach(address: Address, options: dict[str, Any]) -> Connection:
    """Each host gets the whole timeout: asyncpg would spend it all on a first that is silent."""
    options = address.arguments | options
    servers = list(zip(options["host"] or (), options["port"], strict=False))
    if len(servers) < 2:
        return await asyncpg.connect(**options, connection_class=Connection)
    servers.sort(key=lambda server: server != _last_reached.get(address))
    for server in servers:
        options["host"], options["port"] = server
        try:
            connection = await asyncpg.connect(**options, connection_class=Connection)
        except _TRY_NEXT_HOST:
            if server is servers[-1]:
                _last_reached.pop(address, None)
                raise
        else:
            break
    _last_reached[address] = server
    return connection


def translate(error: Exception, address: Address) -> AioqueueError:
    """The error that users get for a driver's. It never shows the password."""
    state = getattr(error, "sqlstate", None) or "08"
    text = address.redact(summary(error)).splitlines()[0]
    if state == "22023":
        return InvalidArgument(text.partition(": ")[2])
    if state.startswith(_BAD_LOGIN) or isinstance(error, asyncpg.ClientConfigurationError):
        return ConfigurationError(f"cannot log in to Postgres at {address} ({text}): check the DSN")
    if state.startswith(_UNAVAILABLE):
        return DatabaseUnavailable(
            f"cannot reach Postgres at {address} ({text}): check that it is running, and the DSN"
        )
    if state in _NO_SCHEMA:
        return SchemaError(
            f"the schema at {address} is incomplete ({text}): run `aioqueue migrate`"
        )
    return DatabaseError(f"Postgres at {address} refused: {text}")


async def finish(tasks: set[asyncio.Task[None]], patience: float) -> None:
    """Give tasks some time, then cancel them."""
    if tasks:
        _, late = await asyncio.wait(tasks, timeout=patience)
        for task in late:
            task.cancel()
        await asyncio.gather(*late, return_exceptions=True)


class Pool:
    """At most `size` connections, opened on demand and used for one statement at a time."""

    def __init__(
        self,
        address: Address,
        size: int,
        verify: Callable[[Connection], Awaitable[None]] | None = None,
    ) -> None:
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
