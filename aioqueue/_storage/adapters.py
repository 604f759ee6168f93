"""Runs a statement on a connection that the caller owns, inside whatever transaction it has."""

from typing import Any

import asyncpg
from asyncpg.pool import PoolConnectionProxy

from aioqueue._storage.statement import Statement


async def execute(connection: object, statement: Statement) -> Any:
    if isinstance(connection, asyncpg.Connection | PoolConnectionProxy):
        return await connection.fetchval(statement.sql(), *statement.arguments.values())
    raise _refusal(connection)


def execute_sync(connection: object, statement: Statement) -> Any:
    raise _refusal(connection)


def _refusal(connection: object) -> TypeError:
    return TypeError(
        f"connection= cannot be a {type(connection).__name__}: "
        "pass the connection that holds your transaction, not a pool"
    )
