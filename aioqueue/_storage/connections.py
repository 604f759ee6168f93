"""Opens a connection, and learns what stands at its other end."""

import asyncio
from contextlib import suppress
from typing import Any
from weakref import WeakKeyDictionary

import anyio
import asyncpg

from aioqueue._storage.dsn import Address

_TRY_NEXT_HOST = (
    OSError,
    asyncpg.PostgresConnectionError,
    asyncpg.CannotConnectNowError,
    asyncpg.TargetServerAttributeNotMatched,
)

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
                common | {"oid": 1000, "name": "_bool", "elemtype": 16},
                common | {"oid": 1016, "name": "_int8", "elemtype": 20},
                common | {"oid": 1022, "name": "_float8", "elemtype": 701},
            ]
        )


async def _reach(address: Address, options: dict[str, Any]) -> Connection:
    """Each host gets the whole timeout: asyncpg would spend it all on a first that is silent."""
    options = address.arguments | options
    servers = list(zip(options["host"] or (), options["port"], strict=False))
    if len(servers) < 2:
        return await _open(options)
    servers.sort(key=lambda server: server != _last_reached.get(address))
    for server in servers:
        options["host"], options["port"] = server
        try:
            connection = await _open(options)
        except _TRY_NEXT_HOST:
            if server is servers[-1]:
                _last_reached.pop(address, None)
                raise
        else:
            break
    _last_reached[address] = server
    return connection


async def _open(options: dict[str, Any]) -> Connection:
    task = asyncio.ensure_future(asyncpg.connect(**options, connection_class=Connection))
    try:
        await asyncio.wait([task])
    except asyncio.CancelledError:
        # Cancelled half-way through its handshake, asyncpg logs an error. Give it a moment.
        task.add_done_callback(_discard)
        try:
            with anyio.CancelScope(shield=True):
                await asyncio.wait([task], timeout=0.2)
        finally:
            task.cancel()
        raise
    return task.result()


def _discard(task: asyncio.Task[Connection]) -> None:
    if not task.cancelled() and task.exception() is None:
        task.result().terminate()
