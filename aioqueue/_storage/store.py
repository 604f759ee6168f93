"""One schema on one server. All logic is in its SQL functions; this calls them."""

import asyncio
import zlib

from aioqueue._model.errors import ConfigurationError
from aioqueue._model.new_items import NewItems
from aioqueue._storage import adapters
from aioqueue._storage import schema as schemas
from aioqueue._storage.announcer import Announcer
from aioqueue._storage.caller import Caller
from aioqueue._storage.connections import Connection
from aioqueue._storage.dsn import Address
from aioqueue._storage.enqueue import Enqueuer
from aioqueue._storage.manual import Manual
from aioqueue._storage.pool import Pool
from aioqueue._storage.sharing import Sharing
from aioqueue._storage.statement import Statement

_USER_CONNECTIONS = 8
_ENGINE_CONNECTIONS = 4


class Store:
    """Belongs to one event loop. Users and the engine never compete for connections."""

    def __init__(self, dsn: str, schema: str, *, migrate: bool, label: str = "") -> None:
        address = self.address = Address(dsn)
        self.schema = schema
        self.migrated = False
        """Whether this store changed the schema."""
        self.installation = ""
        """Tells this schema from its namesake on another server."""
        self.one_of_several = False
        self._migrate = migrate
        self._label = label
        self._verified = False
        self._verifying = asyncio.Lock()
        pool = Pool(address, _USER_CONNECTIONS, self._verify)
        self.user = Caller(pool, schema, timeout=30)
        self.bulk = Caller(pool, schema, timeout=3600)
        """For calls whose time grows with the size of a queue."""
        self.engine = Caller(Pool(address, _ENGINE_CONNECTIONS, self._verify), schema, timeout=15)
        self._sharing = Sharing()
        self.manual = Manual(self.user, self._sharing)
        self._enqueuer = Enqueuer(pool, schema, self._sharing)
        self._announcer = Announcer(self.user)

    async def prepare(self) -> None:
        """Connect, and check or install the schema, unless that has been done."""
        if not self._verified:
            await self.user.pool.fetch("select", (), 30)

    async def create_items(self, new: NewItems) -> list[int]:
        return await self._enqueuer.send(new)

    async def create_items_on(self, connection: object, new: NewItems) -> list[int]:
        if not self._verified:
            await self.prepare()
        return self._created(new, await adapters.execute(connection, self._statement(new)))

    def create_items_on_sync(self, connection: object, new: NewItems) -> list[int]:
        """For any thread, once `prepare` has run."""
        return self._created(new, adapters.execute_sync(connection, self._statement(new)))

    def separate(self, timeout: float) -> Caller:
        """A caller with one connection of its own, for use on another loop."""
        return Caller(Pool(self.address, 1), self.schema, timeout)

    async def close(self) -> None:
        await self._sharing.close()
        await self._announcer.close()
        await self.user.pool.close()
        await self.engine.pool.close()

    def _statement(self, new: NewItems) -> Statement:
        if self.one_of_several:
            new.shared["installation"] = self.installation
        if self._announcer.is_busy():
            new.shared["quiet"] = True
        return Statement.create(self.schema, new)

    def _created(self, new: NewItems, ids: list[int] | None) -> list[int]:
        queue = new.shared["queue"]
        if ids is None:
            raise ConfigurationError(
                f"queue {queue!r} lives in another database than this connection, "
                "and a transaction cannot span both"
            )
        if "quiet" in new.shared:
            self._announcer.follow(ids.pop(), queue, ids.pop())
        return ids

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
