"""The queue API."""

import asyncio
from collections.abc import Callable, Coroutine, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import wraps
from typing import Any, Concatenate, Generic, ParamSpec, TypeVar, Unpack

from aioqueue._concurrency.unswallowed import Unswallowed
from aioqueue._databases import Databases
from aioqueue._model import checks, stored
from aioqueue._model.claim import Claim
from aioqueue._model.durations import Duration, seconds
from aioqueue._model.item import Item, State
from aioqueue._model.new_items import NewItems, Options, prepare
from aioqueue._model.payload import Codec, encode_result
from aioqueue._storage.exchange import Terms
from aioqueue._storage.manual import Action, Change
from aioqueue._storage.store import Store
from aioqueue._workers.services import Factory

T = TypeVar("T")
R = TypeVar("R")
P = ParamSpec("P")

# How long `wait_for` waits for the return value of a handler that has called `complete`.
_RESULT_SECONDS = 10


class Queue(Generic[T]):
    """A named queue whose payloads are `T`. Get one from `app.queue`."""

    def __init__(
        self,
        databases: Databases,
        name: str,
        codec: Codec[T],
        *,
        reliable: bool,
        key_concurrency: int,
        hooks: Sequence[Factory],
    ) -> None:
        self.name = name
        self._databases = databases
        self._codec = codec
        self._reliable = reliable
        self._key_concurrency = key_concurrency
        self._hooks = hooks

    def __repr__(self) -> str:
        return f"Queue({self.name!r})"

    @property
    def sync(self) -> "SyncQueue[T]":
        """The same methods, blocking, for code with no event loop. Safe across `fork`."""
        return SyncQueue(self)

    async def create_item(
        self, data: T, *, connection: object = None, **options: Unpack[Options[T]]
    ) -> int:
        """Add an item and return its id.

        - `connection`: commit or roll back with that connection's transaction.
        - `delay` or `run_at`: start no sooner.
        - `priority`: -4 to 4, higher first.
        - `key`: items that share it run one at a time, in order.
        - `unique_key`: while a twin is waiting, return its id and add nothing. `on_duplicate`
          `"replace"` gives the twin the new data, and `"debounce"` the new due time too.
        - `after`: ids, from any queue, that must be done first.
        """
        return (await self.create_items((data,), connection=connection, **options))[0]

    async def create_items(
        self, data: Iterable[T], *, connection: object = None, **options: Unpack[Options[T]]
    ) -> list[int]:
        """Add all or none, and return their ids in order. A key may be a function of the data."""
        new = prepare(self.name, self._codec, data, options)
        if self._hooks and new:
            with self._around(new):
                return await self._send(new, connection)
        return await self._send(new, connection)

    async def number_of_items(self) -> int:
        """The exact number of unfinished items: claimed and delayed too, but not failed."""
        return await self._count("number_of_items")

    async def claim_item(self, lease_time: Duration = 30) -> Item[T] | None:
        """Take the next due item, if any. It comes back when the lease lapses."""
        claim = await self._store.manual.claim_one(self._terms(lease_time))
        return None if claim is None else self._claimed(claim)

    async def claim_items(self, n: int, lease_time: Duration = 30) -> list[Item[T]]:
        """Take up to `n` due items, oldest first."""
        checks.whole(n, "n", least=0)
        return list(map(self._claimed, await self._store.manual.claim(self._terms(lease_time), n)))

    async def delete_item(self, item: Item[T]) -> bool:
        """Finish an item. Like the next three, False if it is gone or has been claimed again."""
        return await self._handle(item, "delete")

    async def release_item(self, item: Item[T]) -> bool:
        """Hand a claimed item back. It keeps its place."""
        return await self._handle(item, "release")

    async def delay_item(self, item: Item[T], delay: Duration) -> bool:
        """Hand a claimed item back, due after `delay`."""
        return await self._handle(item, "release", seconds(delay, "delay"))

    async def renew_item(self, item: Item[T], lease_time: Duration = 30) -> bool:
        """Hold a claimed item for `lease_time` from now. False too once released or cancelled."""
        return await self._handle(item, "renew", seconds(lease_time, "lease_time", zero=False))

    async def create_queue(self) -> None:
        """Make the queue show in lists while it is empty. Optional, and safe to repeat."""
        await self._store.user.value("create_queue", self.name)

    async def delete_queue(self) -> None:
        """Remove every item, failed ones too, and any pause."""
        await self._store.bulk.value("delete_queue", self.name)

    async def get_item(self, id: int) -> Item[T] | None:
        """Look at an item without claiming it."""
        rows = await self._store.user.rows("get_items", checks.ids([id]))
        return stored.item(rows[0], self._codec) if rows and rows[0]["queue"] == self.name else None

    async def items(
        self, state: State | None = None, limit: int = 100, after: int | None = None
    ) -> list[Item[T]]:
        """Look at items in order of id. Pass the last id as `after` for the next page."""
        page = checks.page(state, after, limit)
        rows = await self._store.bulk.rows("list_items", self.name, *page)
        return [stored.item(row, self._codec) for row in rows]

    async def wait_for(self, id: int, timeout: Duration | None = None) -> Item[T] | None:
        """Wait until an item is done, failed or cancelled, and return it; or raise TimeoutError.

        Returns None if the item has gone without a record, as it does without `keep_done`.
        """
        checks.ids([id])
        limit = None if timeout is None else seconds(timeout, "timeout", endless=True)
        pause = 0.002
        loop = asyncio.get_running_loop()
        began = loop.time()
        while not await self._store.user.value("is_final", id, _RESULT_SECONDS):
            waited = loop.time() - began
            if limit is not None and waited >= limit:
                raise TimeoutError(f"item {id} has not finished after {limit:g} s")
            pause = min(pause * 1.5, 0.25)
            await asyncio.sleep(pause if limit is None else min(pause, limit - waited))
        return await self.get_item(id)

    async def retry_failed(self, ids: Iterable[int] | None = None) -> int:
        """Give failed items a fresh set of attempts. Returns how many went back."""
        return await self._count("retry_failed", checks.optional_ids(ids))

    async def cancel_items(self, ids: Iterable[int]) -> int:
        """Cancel items and all that waits for them; running async handlers are interrupted."""
        return await self._count("cancel_items", checks.ids(ids))

    async def release_items(
        self, ids: Iterable[int] | None = None, state: State | None = None
    ) -> int:
        """Make running and delayed items claimable now, whoever holds them. Returns how many."""
        return await self._count("release_items", checks.optional_ids(ids), checks.state(state))

    async def delete_items(
        self,
        ids: Iterable[int] | None = None,
        state: State | None = None,
        *,
        everything: bool = False,
    ) -> int:
        """Remove items, whoever holds them, and cancel what waits for them. Returns how many."""
        if ids is None and state is None and not everything:
            raise ValueError("give ids, a state, or everything=True")
        return await self._count("delete_items", checks.optional_ids(ids), checks.state(state))

    async def pause(self, duration: Duration | None = None) -> None:
        """Start no items, in any process, for `duration` or until `resume`."""
        length = None if duration is None else seconds(duration, "duration")
        await self._store.user.value("pause", self.name, length)

    async def resume(self) -> None:
        """End a pause."""
        await self.pause(0)

    @property
    def _store(self) -> Store:
        return self._databases.session().store(self.name)

    async def _count(self, function: str, *arguments: Any) -> int:
        """Call a function that may go through the whole queue, and says how many items it met."""
        return int(await self._store.bulk.value(function, self.name, *arguments))

    def _terms(self, lease_time: Duration) -> Terms:
        lease = seconds(lease_time, "lease_time", zero=False)
        return Terms(self.name, lease, self._key_concurrency)

    def _claimed(self, claim: Claim) -> Item[T]:
        return claim.item(self.name, stored.payload(claim.data, self._codec))

    async def _handle(self, item: Item[T], action: Action, length: float | None = None) -> bool:
        if not isinstance(item, Item):
            raise TypeError(f"expected an Item, not {type(item).__name__}")
        change = Change(self.name, action, length, self._key_concurrency)
        return await self._store.manual.change(change, (item.id, item.claim))

    async def _send(self, new: NewItems, connection: object) -> list[int]:
        store = self._store
        if not new:
            return []
        if connection is not None:
            return await store.create_items_on(connection, new)
        if not self._reliable:
            new.shared["reliable"] = False
        return await store.create_items(new)

    @contextmanager
    def _around(self, new: NewItems) -> Iterator[None]:
        metadata: dict[str, str] = {}
        with Unswallowed() as guard, ExitStack() as stack:
            for hook in self._hooks:
                stack.enter_context(hook.open(self.name, len(new), metadata))
            if metadata:
                new.columns["metadata"] = [encode_result(metadata)] * len(new)
            stack.push(guard.notice)
            yield


def _blocking(
    method: Callable[Concatenate[Queue[T], P], Coroutine[Any, Any, R]],
) -> Callable[Concatenate["SyncQueue[T]", P], R]:
    @wraps(method)
    def blocking(self: "SyncQueue[T]", /, *args: P.args, **kwargs: P.kwargs) -> R:
        return self._queue._databases.blocking(method(self._queue, *args, **kwargs))

    return blocking


class SyncQueue(Generic[T]):
    """Every method of `Queue`, blocking."""

    def __init__(self, queue: Queue[T]) -> None:
        self.name = queue.name
        self._queue = queue

    def create_item(
        self, data: T, *, connection: object = None, **options: Unpack[Options[T]]
    ) -> int:
        """As `Queue.create_item`; `connection` is a blocking one."""
        return self.create_items((data,), connection=connection, **options)[0]

    def create_items(
        self, data: Iterable[T], *, connection: object = None, **options: Unpack[Options[T]]
    ) -> list[int]:
        """As `Queue.create_items`; `connection` is a blocking one."""
        # The data and the connection may both be tied to the caller's thread.
        new = prepare(self.name, self._queue._codec, data, options)
        if self._queue._hooks and new:
            with self._queue._around(new):
                return self._send(new, connection)
        return self._send(new, connection)

    def _send(self, new: NewItems, connection: object) -> list[int]:
        queue, databases = self._queue, self._queue._databases
        if connection is None or not new:
            return databases.blocking(queue._send(new, None))
        if not (store := databases.blocking_session().store(self.name)).installation:
            databases.blocking(store.prepare())
        return store.create_items_on_sync(connection, new)

    number_of_items = _blocking(Queue.number_of_items)
    claim_item = _blocking(Queue.claim_item)
    claim_items = _blocking(Queue.claim_items)
    delete_item = _blocking(Queue.delete_item)
    release_item = _blocking(Queue.release_item)
    delay_item = _blocking(Queue.delay_item)
    renew_item = _blocking(Queue.renew_item)
    create_queue = _blocking(Queue.create_queue)
    delete_queue = _blocking(Queue.delete_queue)
    get_item = _blocking(Queue.get_item)
    items = _blocking(Queue.items)
    wait_for = _blocking(Queue.wait_for)
    retry_failed = _blocking(Queue.retry_failed)
    cancel_items = _blocking(Queue.cancel_items)
    release_items = _blocking(Queue.release_items)
    delete_items = _blocking(Queue.delete_items)
    pause = _blocking(Queue.pause)
    resume = _blocking(Queue.resume)
