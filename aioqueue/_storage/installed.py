"""Looks for the schema without installing or changing it."""

from aioqueue._storage import schema as schemas
from aioqueue._storage.connections import Connection
from aioqueue._storage.pool import Pool
from aioqueue._storage.store import Store


async def installed(store: Store) -> bool:
    """Whether the schema exists. If so, using `store` will not migrate it."""
    if store.installation:
        return True
    found = False

    async def check(connection: Connection) -> None:
        nonlocal found
        table = f'"{store.schema}".migrations'
        if found := await connection.fetchval("select to_regclass($1) is not null", table):
            await schemas.ensure(connection, store.schema, migrate=False)

    pool = Pool(store.address, 1, check)
    try:
        await pool.fetch("select", (), 30)
    finally:
        await pool.close()
    return found
