"""Sends new items on the app's own connections."""

import asyncio

from aioqueue._model.new_items import NewItems
from aioqueue._storage.pool import Pool
from aioqueue._storage.sharing import Sharing
from aioqueue._storage.statement import Statement

_LARGEST_SHARED = 2**16
_KEPT_FREE = 2


class Enqueuer:
    def __init__(self, pool: Pool, schema: str, sharing: Sharing) -> None:
        self._pool = pool
        self._schema = schema
        self._sharing = sharing
        self._may_wait = asyncio.Semaphore(pool.size - _KEPT_FREE)

    async def send(self, new: NewItems) -> list[int]:
        if "unique_keys" in new.columns or "after" in new.shared:
            # It may wait for a twin's or a parent's transaction, and must not hold others up.
            async with self._may_wait:
                return await self._insert(new)
        if len(new) > 1 or new.size > _LARGEST_SHARED:
            return await self._insert(new)
        kind = (*new.shared.items(), *new.columns)
        return [await self._sharing.call(kind, self._insert_together, new)]

    async def _insert_together(self, group: list[NewItems]) -> list[int]:
        new = group[0]
        if len(group) > 1:
            columns = {name: [each.columns[name][0] for each in group] for name in new.columns}
            new = NewItems(new.shared, columns, sum(each.size for each in group))
        return await self._insert(new)

    async def _insert(self, new: NewItems) -> list[int]:
        statement = Statement.create(self._schema, new)
        edges = len(new) * len(new.shared.get("after", ()))
        timeout = 30 + (len(new) + edges) / 5000 + new.size / 500_000
        rows = await self._pool.fetch(statement.sql(), statement.values, timeout)
        ids: list[int] = rows[0][0]
        return ids
