"""Runs a statement on a connection that the caller owns, inside whatever transaction it has.

Connections are recognised by class name, so no library is imported that the caller has not.
Errors are the library's own, since the caller's transaction has to handle them.
"""

from collections.abc import Callable
from functools import lru_cache
from inspect import iscoroutinefunction
from typing import Any

from aioqueue._model.errors import ConfigurationError
from aioqueue._storage.statement import Statement

Adapter = Callable[[Any, Statement], Any]


async def execute(connection: Any, statement: Statement) -> Any:
    return await _adapter(connection.__class__, blocking=False)(connection, statement)


def execute_sync(connection: Any, statement: Statement) -> Any:
    return _adapter(connection.__class__, blocking=True)(connection, statement)


async def _asyncpg(connection: Any, statement: Statement) -> Any:
    if statement.needs_transaction and not connection.is_in_transaction():
        raise _no_transaction("`async with connection.transaction():`")
    return await connection.fetchval(statement.sql(), *statement.values)


def _psycopg(connection: Any, statement: Statement) -> Any:
    cursor, sql = _psycopg_cursor(connection, statement)
    with cursor:
        return cursor.execute(sql, statement.values).fetchone()


async def _psycopg_async(connection: Any, statement: Statement) -> Any:
    cursor, sql = _psycopg_cursor(connection, statement)
    async with cursor:
        await cursor.execute(sql, statement.values)
        return await cursor.fetchone()


def _psycopg_cursor(connection: Any, statement: Statement) -> tuple[Any, str]:
    if (
        statement.needs_transaction
        and connection.autocommit
        and connection.info.transaction_status.name == "IDLE"
    ):
        raise _no_transaction("`connection.transaction()`")
    # The caller's cursor class stays: it may trace, or avoid prepared statements for a pooler.
    cursor = connection.cursor(row_factory=lambda _: lambda values: values[0])
    raw = ("psycopg", "RawCursorMixin") in _lineage(cursor.__class__)
    return cursor, statement.sql("${number}" if raw else "%s")


def _sqlalchemy(connection: Any, statement: Statement) -> Any:
    _require_postgres(connection.dialect.name)
    if statement.needs_transaction and connection.connection.dbapi_connection.autocommit:
        raise _no_transaction("a session or connection that is not in AUTOCOMMIT")
    sql = statement.sql("${number}" if connection.dialect.paramstyle == "numeric_dollar" else "%s")
    # Not on the driver's connection: SQLAlchemy may not have sent its BEGIN yet.
    return connection.exec_driver_sql(sql, statement.values).scalar()


def _sqlalchemy_session(session: Any, statement: Statement) -> Any:
    return _sqlalchemy(session.connection(), statement)


async def _sqlalchemy_async(connection: Any, statement: Statement) -> Any:
    return await connection.run_sync(execute_sync, statement)


async def _sqlalchemy_async_scoped(sessions: Any, statement: Statement) -> Any:
    return await _sqlalchemy_async(sessions(), statement)


def _django(connection: Any, statement: Statement) -> Any:
    _require_postgres(connection.vendor)
    if statement.needs_transaction and connection.get_autocommit():
        raise _no_transaction("`with transaction.atomic():`")
    with connection.cursor() as cursor:
        cursor.execute(statement.sql("%s"), statement.values)
        return cursor.fetchone()[0]


_ADAPTERS: dict[tuple[str, str], Adapter] = {
    ("asyncpg", "Connection"): _asyncpg,
    ("asyncpg", "PoolConnectionProxy"): _asyncpg,
    ("psycopg", "Connection"): _psycopg,
    ("psycopg", "AsyncConnection"): _psycopg_async,
    ("sqlalchemy", "Connection"): _sqlalchemy,
    ("sqlalchemy", "Session"): _sqlalchemy_session,
    ("sqlalchemy", "scoped_session"): _sqlalchemy_session,
    ("sqlalchemy", "AsyncConnection"): _sqlalchemy_async,
    ("sqlalchemy", "AsyncSession"): _sqlalchemy_async,
    ("sqlalchemy", "async_scoped_session"): _sqlalchemy_async_scoped,
    ("django", "BaseDatabaseWrapper"): _django,
    ("django", "ConnectionProxy"): _django,
}


@lru_cache(maxsize=128)
def _adapter(kind: type, *, blocking: bool) -> Adapter:
    name = ".".join(_lineage(kind)[0]).removeprefix("builtins.")
    adapter = next(filter(None, map(_ADAPTERS.get, _lineage(kind))), None)
    if adapter is None:
        raise TypeError(
            f"connection= cannot be a {name}: pass the connection or session that holds your "
            "transaction (asyncpg, psycopg 3, SQLAlchemy or Django), not a pool or an engine"
        )
    if iscoroutinefunction(adapter) == blocking:
        raise TypeError(
            f"connection= is an async {name}: await `queue.create_item` or `complete`, "
            "rather than `queue.sync` or `complete_sync`"
            if blocking
            else f"connection= is a blocking {name}: use `queue.sync` or `complete_sync`, "
            "in the thread that owns it"
        )
    return adapter


@lru_cache(maxsize=128)
def _lineage(kind: type) -> tuple[tuple[str, str], ...]:
    return tuple((base.__module__.partition(".")[0], base.__name__) for base in kind.__mro__)


def _require_postgres(vendor: str) -> None:
    if vendor != "postgresql":
        raise ConfigurationError(f"connection= leads to {vendor}, but queues live in Postgres")


def _no_transaction(remedy: str) -> RuntimeError:
    return RuntimeError(
        "complete needs a transaction, or a crash could finish the item without its writes: "
        f"use {remedy}"
    )
