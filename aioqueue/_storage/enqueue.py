"""Sends new items. Single items that arrive together share one statement and one commit."""

import asyncio
from collections.abc import Hashable
from contextvars import Context

from aioqueue._concurrency.tasks import finish
from aioqueue._model.errors import DatabaseError, DatabaseUnavailable
from aioqueue._model.new_items import NewItems
from aioqueue._storage.pool import Pool
from aioqueue._storage.statement import Statement

_LARGEST_SHARED = 2**16
_MOST_SHARED = 500

_Waiter = tuple[NewItems, asyncio.Future[list[int]]]


class Enqueuer:
    def __init__(self, pool: Pool, schema: str) -> None:
        self._pool = pool
        self._schema = schema
        self._lines: dict[Hashable, list[_Waiter]] = {}
        self._tasks: set[asyncio.Task[None]] = set()

    async def send(self, new: NewItems) -> list[int]:
        # A unique item may wait for a twin's transaction, and must not hold others up.
        alone = "unique_keys" in new.columns or "after" in new.shared
        if alone or len(new) > 1 or new.size > _LARGEST_SHARED:
            return await self._insert(new)
        loop = asyncio.get_running_loop()
        kind = (*new.shared.items(), *new.columns)
        if (line := self._lines.get(kind)) is None:
            line = self._lines[kind] = []
            # A task of its own, so that one caller's cancellation cannot harm the others.
            self._tasks.add(asyncio.Task(self._serve(kind, line), loop=loop, context=Context()))
        future: asyncio.Future[list[int]] = loop.create_future()
        line.append((new, future))
        return await future

    async def close(self) -> None:
        await finish(self._tasks, 2)

    async def _serve(self, kind: Hashable, line: list[_Waiter]) -> None:
        group: list[_Waiter] = []
        try:
            while line:
                group = [waiter for waiter in line[:_MOST_SHARED] if not waiter[1].done()]
                del line[:_MOST_SHARED]
                if group:
                    await self._deliver(group)
        except BaseException:
            _fail(group + line, DatabaseUnavailable("the app closed before Postgres answered"))
            raise
        finally:
            del self._lines[kind]
            self._tasks.discard(asyncio.current_task())

    async def _deliver(self, group: list[_Waiter]) -> None:
        new = group[0][0]
        if len(group) > 1:
            columns = {name: [each.columns[name][0] for each, _ in group] for name in new.columns}
            new = NewItems(new.shared, columns, sum(each.size for each, _ in group))
        try:
            ids = await self._insert(new)
        except Exception as error:
            if isinstance(error, DatabaseError) and len(group) > 1:
                # Nothing was committed, and the cause may be a single item.
                for waiter in group:
                    await self._deliver([waiter])
            else:
                _fail(group, error)
        else:
            for (_, future), id in zip(group, ids, strict=True):
                if not future.done():
                    future.set_result([id])

    async def _insert(self, new: NewItems) -> list[int]:
        statement = Statement.create(self._schema, new)
        edges = len(new) * len(new.shared.get("after", ()))
        timeout = 30 + (len(new) + edges) / 5000 + new.size / 500_000
        rows = await self._pool.fetch(statement.sql(), [*statement.arguments.values()], timeout)
        ids: list[int] = rows[0][0]
        return ids


def _fail(waiters: list[_Waiter], error: Exception) -> None:
    for _, future in waiters:
        if not future.done():
            future.set_exception(error)
