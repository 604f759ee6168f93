"""Where an app's queues live, and what it has open on one event loop."""

import asyncio
from collections.abc import AsyncIterator, Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack, ExitStack, asynccontextmanager
from dataclasses import dataclass, field

from aioqueue._concurrency.hosted import Hosted
from aioqueue._embedded import serve
from aioqueue._model import checks
from aioqueue._model.errors import ConfigurationError, DatabaseUnavailable
from aioqueue._storage import schema as schemas
from aioqueue._storage.dsn import resolve
from aioqueue._storage.store import Store
from aioqueue._workers.services import Catalog, Container

Dsn = str | Callable[[], str]


@dataclass(frozen=True)
class Settings:
    dsn: Dsn | None = field(repr=False)
    schema: str
    migrate: bool
    databases: Mapping[str, Dsn] = field(repr=False)

    def __post_init__(self) -> None:
        schemas.check_name(self.schema)
        for name, dsn in self.databases.items():
            if not dsn:
                raise ConfigurationError(f"databases[{checks.queue_name(name)!r}] has no DSN")


class Session:
    """An app's stores and services on one event loop."""

    def __init__(self, settings: Settings, catalog: Catalog) -> None:
        self.users = 0
        self.container = Container(catalog)
        self.stores: list[Store] = []
        """The default one first."""
        self.by_queue: dict[str, Store] = {}
        self.host = Hosted(self._open(settings))

    def store(self, queue: str) -> Store:
        return self.by_queue.get(queue) or self.stores[0]

    async def prepare(self) -> list[DatabaseUnavailable]:
        """Connect to every database. Returns the outages, which may pass, and raises the rest."""
        results = await asyncio.gather(*(s.prepare() for s in self.stores), return_exceptions=True)
        for result in results:
            if result is not None and not isinstance(result, DatabaseUnavailable):
                raise result
        return [result for result in results if isinstance(result, DatabaseUnavailable)]

    @asynccontextmanager
    async def _open(self, settings: Settings) -> AsyncIterator[None]:
        async with AsyncExitStack() as stack:
            by_dsn: dict[str, Store] = {}
            for queue, given in [("", settings.dsn), *sorted(settings.databases.items())]:
                if (dsn := resolve(given)) not in by_dsn:
                    served = await stack.enter_async_context(_served(dsn))
                    store = Store(served, settings.schema, migrate=settings.migrate, label=queue)
                    stack.push_async_callback(store.close)
                    by_dsn[dsn] = store
                self.by_queue[queue] = by_dsn[dsn]
            self.stores = list(by_dsn.values())
            for store in self.stores:
                store.one_of_several = len(self.stores) > 1
            stack.push_async_callback(self.container.close)
            yield


@asynccontextmanager
async def _served(dsn: str) -> AsyncIterator[str]:
    if not dsn.startswith("embedded:"):
        yield dsn
        return
    # One thread does both, so a start that is cancelled half-way is still followed by its stop.
    thread, stack = ThreadPoolExecutor(1), ExitStack()
    try:
        yield await asyncio.wrap_future(
            thread.submit(stack.enter_context, serve(dsn.removeprefix("embedded:")))
        )
    finally:
        try:
            stopped = thread.submit(stack.close)
        except RuntimeError:  # the interpreter is exiting
            stack.close()
        else:
            thread.shutdown(wait=False)
            await asyncio.shield(asyncio.wrap_future(stopped))
