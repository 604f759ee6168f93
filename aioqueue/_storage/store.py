"""One schema on one server. All logic is in its SQL functions; this calls them."""

import asyncio
import zlib
from functools import lru_cache
from typing import Any

from asyncpg import Record

from aioqueue._model.new_items import NewItems
from aioqueue._storage import schema as schemas
from aioqueue._storage.connections import Connection, Pool
from aioqueue._storage.dsn import Address
from aioqueue._storage.enqueue import Enqueuer

_USER_CONNECTIONS = 8
_ENGINE_CONNECTIONS = 4


class Caller:
    """Calls the schema's functions on a pool of its own."""

    def __init__(self, pool: Pool, schema: str, timeout: float | None) -> None:
        self.pool = pool
        self.schema = schema
        self._timeout = timeout

    async def rows(self, function: str, *args: Any) -> list[Record]:
        return await self.pool.fetch(
            call_sql(self.schema, function, len(args)), args, self._timeout
        )

    async def value(self, function: str, *args: Any) -> Any:
        return (await self.rows(function, *args))[0][0]


class Store:
    """Belongs to one event loop. Users and the engine never compete for connections."""

    def __init__(self, dsn: str, schema: str, *, migrate: bool, label: str = "") -> None:
        self.dsn = dsn
        address = self.address = Address(dsn)
        self.schema = schema
        self.migrated = False
        """Whether this store changed the schema."""
        self.installation = ""
        """Tells this schema from its namesake on another server."""
        self._migrate = migrate
        self._label = label
        self._verified = False
        self._verifying = asyncio.Lock()
        pool = Pool(address, _USER_CONNECTIONS, self._verify)
        self.user = Caller(pool, schema, timeout=30)
        self.bulk = Caller(pool, schema, timeout=3600)
        """For calls whose time grows with the size of a queue."""
        self.engine = Caller(Pool(address, _ENGINE_CONNECTIONS, self._verify), schema, timeout=15)
        self._enqueuer = Enqueuer(pool, schema)

    async def prepare(self) -> None:
        """Connect, and check or install the schema, unless that has been done."""
        if not self._verified:
            await self.user.pool.fetch("select", (), 30)

    async def create_items(self, new: NewItems) -> list[int]:
        return await self._enqueuer.send(new)

    def separate(self, timeout: float) -> Caller:
        """A caller with one connection of its own, for use on another loop."""
        return Caller(Pool(self.address, 1), self.schema, timeout)

    async def close(self) -> None:
        await self._enqueuer.close()
        await self.user.pool.close()
        await self.engine.pool.close()

    async def _verify(self, connection: Connection) -> None:
        async with self._verifying:
            if self._verified:
                return
            self.migrated = await schemas.ensure(connection, self.schema, migrate=self._migrate)
            if self._label:
                # Ids on a further server get their own high bits, so that an id names one item.
                first = (zlib.crc32(self._label.encode()) % 4095 + 1) << 40
                await connection.execute(f'select "{self.schema}".raise_ids({first})', timeout=30)
            self.installation = await connection.fetchval(
                f'select installation::text from "{self.schema}".migrations where version = 1',
                timeout=30,
            )
            self._verified = True


@lru_cache(maxsize=1024)
def call_sql(schema: str, function: str, arguments: int) -> str:
    marks = ", ".join(f"${number}" for number in range(1, arguments + 1))
    verb = "call" if function == "exchange" else "select * from"
    return f'{verb} "{schema}".{function}({marks})'
