"""What an app can tell about its queues."""

from typing import Any

from aioqueue._databases import Databases
from aioqueue._model import checks
from aioqueue._model.item import Item
from aioqueue._model.payload import codec_for
from aioqueue._model.schedule import Schedule
from aioqueue._queue import looked_up
from aioqueue._workers.registry import Registry


class Monitoring:
    """The part of `App` that only looks."""

    _databases: Databases
    _registry: Registry
    _schedules: dict[str, Schedule]

    async def get_item(self, id: int) -> Item[Any] | None:
        """Look at an item of any queue, with its payload as plain JSON."""
        async with self._databases.opened() as session:
            for store in session.stores:
                for row in await store.user.rows("get_items", checks.ids([id])):
                    return looked_up(row, codec_for(Any))
        return None
