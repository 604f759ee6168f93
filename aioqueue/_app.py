"""The app: its queues, and the three ways to run its workers."""

import asyncio
from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Mapping
from contextlib import asynccontextmanager, contextmanager
from dataclasses import replace
from math import inf
from typing import Any, Concatenate, Self, TypeVar, overload

from aioqueue._databases import Databases
from aioqueue._engine.drain import Plan
from aioqueue._engine.handler import Handler
from aioqueue._engine.run import Kind, Run
from aioqueue._model import checks, codecs
from aioqueue._model.durations import Duration, seconds
from aioqueue._model.errors import ConfigurationError
from aioqueue._model.report import Report
from aioqueue._model.schedule import Schedule
from aioqueue._monitoring import Monitoring
from aioqueue._queue import Queue
from aioqueue._session import Dsn, Session, Settings
from aioqueue._storage import schema as schemas
from aioqueue._storage.store import Store
from aioqueue._workers.base import Worker
from aioqueue._workers.declarations import Declarations, QueueName
from aioqueue._workers.definition import WorkerDefinition
from aioqueue._workers.services import Catalog

T = TypeVar("T")


class App(Declarations, Monitoring):
    """Queues, their workers and their services. It opens nothing until `async with app`.

    - `dsn`: a Postgres URL, `"embedded:DIR"`, or a function that returns one. By default
      AIOQUEUE_DSN, then DATABASE_URL, then the PG* variables.
    - `migrate`: whether to install and update the schema on first use.
    - `stop_timeout`: how long running items get when a run is stopped.
    - `databases`: maps queues to other Postgres servers.
    """

    def __init__(
        self,
        dsn: Dsn | None = None,
        *,
        schema: str = "aioqueue",
        migrate: bool = True,
        stop_timeout: Duration = 8,
        databases: Mapping[str, Dsn] | None = None,
    ) -> None:
        super().__init__()
        self.stop_timeout = seconds(stop_timeout, "stop_timeout", endless=True)
        self.totals: defaultdict[str, Counter[str]] = defaultdict(Counter)
        """For each queue, the outcomes of all of this process's runs, named as in a report."""
        self._catalog.values[App] = self._catalog.values[type(self)] = self
        self._databases = Databases(Settings(dsn, schema, migrate, databases or {}), self._catalog)

    async def __aenter__(self) -> Self:
        """Connect, and install the schema if need be. It nests, and can be repeated."""
        session = await self._databases.enter()
        try:
            errors = await session.prepare()
            if len(errors) == len(session.stores):
                raise errors[0]
        except BaseException:
            await self._databases.exit()
            raise
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._databases.exit()

    @overload
    def queue(self, queue: type[Worker[T]], /, *, reliable: bool = True) -> Queue[T]: ...
    @overload
    def queue(self, queue: str, payload: type[T], /, *, reliable: bool = True) -> Queue[T]: ...
    @overload
    def queue(
        self, queue: str | type, payload: Any = ..., /, *, reliable: bool = True
    ) -> Queue[Any]: ...
    @overload
    def queue(
        self, queue: Callable[Concatenate[T, ...], Any], /, *, reliable: bool = True
    ) -> Queue[T]: ...
    def queue(
        self, queue: QueueName, payload: Any = None, /, *, reliable: bool = True
    ) -> Queue[Any]:
        """The queue of a worker, or of any name, carrying the type `payload` or plain JSON.

        With `reliable=False` an enqueue does not wait for the disk, so a crash of Postgres may
        lose the last moments' items. A caller's own transaction stays as durable as it was.
        """
        name, registration = self._registry.find(queue)
        return Queue(
            self._databases,
            name,
            self._codec(queue, registration) if payload is None else codecs.choose(payload),
            reliable=reliable,
            key_concurrency=registration.definition.key_concurrency if registration else 1,
            hooks=self._around_create,
        )

    def dsn(self, queue: QueueName | None = None) -> str:
        """A plain URL, password included, for the open app's database, or for one queue's.

        Use it for connections of your own to an embedded or test database.
        """
        name = self._registry.find(queue)[0] if queue else ""
        return self._databases.session().store(name).address.url

    async def cron(
        self,
        queues: Iterable[QueueName] | None = None,
        *,
        stop: asyncio.Event | None = None,
        watch: Callable[[Report], object] | None = None,
    ) -> Report:
        """Drain every cron queue side by side, each under its own deadline.

        Setting `stop` ends the run gently. `watch` gets the report at the start, to follow it.
        """
        chosen = self._choose(queues)
        async with self._databases.opened() as session:
            plans = []
            for name, definition in (await self._altered_for_cron()).items():
                if name in chosen and definition.cron_time is not None:
                    plans.append(self._plan(session, definition, definition.cron_time))
                elif name in chosen and queues is not None and chosen[name].cron_time is None:
                    raise ConfigurationError(f"queue {name!r} has cron_time=None: use run or work")
            return await self._finish(self._start("cron", session, plans), stop, watch)

    async def run(
        self,
        queue: QueueName,
        *,
        time_limit: Duration | None = None,
        items_limit: int | None = None,
        lease_time: Duration | None = None,
        stop: asyncio.Event | None = None,
        watch: Callable[[Report], object] | None = None,
    ) -> Report:
        """Drain one queue, starting items for at most `time_limit` and `items_limit`."""
        [definition] = self._choose([queue]).values()
        if lease_time is not None:
            definition.lease_time = seconds(lease_time, "lease_time", zero=False)
        budget = inf if time_limit is None else seconds(time_limit, "time_limit", endless=True)
        most = inf if items_limit is None else checks.whole(items_limit, "items_limit", least=0)
        async with self._databases.opened() as session:
            plan = replace(self._plan(session, definition, budget), items_limit=most)
            return await self._finish(self._start("run", session, [plan]), stop, watch)

    @asynccontextmanager
    async def working(self, queues: Iterable[QueueName] | None = None) -> AsyncIterator[Report]:
        """Process items in the background until the block ends. Yields the live report."""
        definitions = self._choose(queues).values()
        async with self._databases.opened() as session:
            plans = [self._plan(session, definition, inf) for definition in definitions]
            await session.prepare()
            run = self._start("work", session, plans)
            try:
                yield run.report
            finally:
                await run.finish(self.stop_timeout)

    async def migrate(self) -> bool:
        """Install or update the schema on every database. Returns whether anything changed."""
        settings = replace(self._databases.settings, migrate=True)
        async with Databases(settings, Catalog()).opened() as session:
            for error in await session.prepare():
                raise error
            return any(store.migrated for store in session.stores)

    def migration_sql(self) -> str:
        """The script that `migrate` applies. It is safe to run on any earlier version."""
        return schemas.script(self._databases.settings.schema)

    @contextmanager
    def overridden(
        self, *, services: Mapping[Any, object] | None = None, **settings: Any
    ) -> Iterator[Self]:
        """For a block, give an app that is not open other `services`, or constructor arguments."""
        before, values = self._databases.settings, self._catalog.values
        self._databases.change(replace(before, **settings))
        self._catalog.values = values | dict(services or {})
        try:
            yield self
        finally:
            self._catalog.values = values
            self._databases.change(before)

    def _plan(self, session: Session, definition: WorkerDefinition, budget: float) -> Plan:
        name = definition.name
        handler = Handler(self._registry[name], definition, session.container, self._around_items)
        # By default an item that fits the budget is never cut off.
        grace = (
            max(budget, definition.cron_time or 0) if definition.grace is None else definition.grace
        )
        return Plan(handler, session.store(name), budget, grace)

    def _start(self, kind: Kind, session: Session, plans: list[Plan]) -> Run:
        schedules: dict[Store, list[Schedule]] = {} if plans else {session.stores[0]: []}
        for schedule in self._schedules.values() if kind != "run" else ():
            schedules.setdefault(session.store(schedule.queue), []).append(schedule)
        return Run(kind, plans, schedules, lambda name, tally: self.totals[name].update(tally))

    async def _finish(
        self, run: Run, stop: asyncio.Event | None, watch: Callable[[Report], object] | None
    ) -> Report:
        stopping = asyncio.create_task((stop or asyncio.Event()).wait())
        stopping.add_done_callback(lambda _: run.stop(self.stop_timeout))
        try:
            if watch is not None:
                watch(run.report)
        except BaseException:
            await run.finish(0)
            raise
        else:
            await run.wait()
        finally:
            stopping.cancel()
        return run.report
