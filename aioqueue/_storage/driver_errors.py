"""Turns the driver's errors into ours."""

import asyncpg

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
_BAD_LOGIN = ("28", "3D000")
_NO_SCHEMA = ("3F000", "42P01", "42883")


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
