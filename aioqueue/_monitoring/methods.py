"""The methods of `App` that only look."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from datetime import UTC, datetime
from typing import Any, TypeVar

from aioqueue._databases import Databases
from aioqueue._model import checks, stored
from aioqueue._model.durations import Duration, seconds
from aioqueue._model.errors import DatabaseUnavailable
from aioqueue._model.health import FailureGroup, Health, RunInfo, ScheduleInfo, Throughput
from aioqueue._model.item import Item, State
from aioqueue._model.payload import codec_for
from aioqueue._model.schedule import Schedule
from aioqueue._monitoring import runs
from aioqueue._monitoring.checkup import Checkup, check, combine
from aioqueue._monitoring.survey import Survey, survey
from aioqueue._storage.store import Store
from aioqueue._workers.registry import Registry

T = TypeVar("T")

_GROUPED_FAILURES = 5000
_BUCKET_SECONDS = 10
# Characters shown, and the stored bytes above which a payload is left unread.
_SHORT_PREVIEW = 200, 4000


class Monitoring:
    """The part of `App` that only looks.

    Each method opens the app if needed, and none migrates. Where there are several databases,
    lists leave out those that are down; `health` names them.
    """

    _databases: Databases
    _registry: Registry
    _schedules: dict[str, Schedule]

    @asynccontextmanager
    async def looking(self) -> AsyncIterator[None]:
        """Keep connections between looks. Unlike `async with app`, this connects to nothing."""
        async with self._databases.opened():
            yield

    async def health(self, *, max_transaction_age: Duration = 600) -> Health:
        """Count each queue's items and name what needs a person. An outage is such a problem.

        A transaction is a problem once it has held back vacuum for `max_transaction_age`.
        """
        max_age = seconds(max_transaction_age, "max_transaction_age")
        try:
            session = await self._databases.enter()
        except DatabaseUnavailable as error:
            return Health(ok=False, alive=False, problems=[str(error)], queues={}, last_cron=None)
        workers = {name: each.definition for name, each in self._registry.items()}

        async def question(store: Store) -> Checkup:
            here = {name: each for name, each in workers.items() if session.store(name) is store}
            return await check(store, here, max_age)

        try:
            found = await self._survey(question)
        finally:
            await self._databases.exit()
        return combine(found, workers, session.store)

    async def processes(self) -> list[RunInfo]:
        """The runs that are going on now, in any process, newest first."""
        return runs.merged(await self._rows("list_runs", None, None))

    async def cron_runs(self, limit: int = 20) -> list[RunInfo]:
        """The latest cron runs, newest first."""
        rows = await self._rows("list_runs", "cron", checks.whole(limit, "limit", least=0))
        return runs.merged(rows)[:limit]

    async def schedules(self) -> list[ScheduleInfo]:
        """This app's schedules and those that any run has registered, by name."""
        known = {
            row["name"]: ScheduleInfo(**row)
            for rows in await self._rows("list_schedules")
            for row in rows
        }
        for name, each in self._schedules.items():
            known[name] = known.get(name) or ScheduleInfo(
                name=name,
                queue=each.queue,
                expression=each.expression,
                timezone=each.timezone,
                next_at=each.next_after(datetime.now(UTC)),
                seen_at=None,
            )
        return [known[name] for name in sorted(known)]

    async def throughput(
        self, queue: str | None = None, *, step: int = 10, steps: int = 60
    ) -> dict[str, Throughput]:
        """For each queue that had any, its outcomes in the last `steps` whole steps.

        `step` is in seconds, a multiple of 10. Six hours are kept.
        """
        if checks.whole(step, "step", most=86400) % _BUCKET_SECONDS:
            raise ValueError(f"step must be a multiple of {_BUCKET_SECONDS} seconds, not {step}")
        checks.whole(steps, "steps", most=10_000)
        series = {}
        for rows in await self._rows("list_throughput", queue, step, steps, queue=queue):
            for name, start, places, *columns in rows:
                by_place = (dict(zip(places, column, strict=True)) for column in columns)
                done, retried, failed = ([c.get(n, 0) for n in range(steps)] for c in by_place)
                series[name] = Throughput(
                    start=start, step=step, done=done, retried=retried, failed=failed
                )
        return series

    async def failures(self, queue: str | None = None) -> list[FailureGroup]:
        """The newest 5,000 failed items, grouped by queue and error; the largest group first."""
        found = await self._rows("list_failures", queue, _GROUPED_FAILURES, queue=queue)
        groups = [FailureGroup(**row) for rows in found for row in rows]
        return sorted(groups, key=lambda group: (-len(group.ids), group.queue, group.summary))

    async def get_item(self, id: int) -> Item[Any] | None:
        """Look at an item of any queue, with its payload as plain JSON."""
        row = await self._find(id)
        return row and stored.item(row, codec_for(Any))

    async def preview_item(self, id: int, length: int = 20_000) -> Item[str] | None:
        """As `get_item`, but `data`, `progress` and `result` are JSON texts of limited `length`.

        A text that was cut ends in `...`.
        """
        row = await self._find(id, checks.whole(length, "length", most=2**30))
        return row and stored.preview(row)

    async def preview_items(
        self, queue: str, state: State | None = None, limit: int = 100, after: int | None = None
    ) -> list[Item[str]]:
        """As `Queue.items`, with short previews. A large payload is not read: it is just `...`."""
        page = checks.page(state, after, limit)
        found = await self._rows("list_items", queue, *page, *_SHORT_PREVIEW, queue=queue)
        return [stored.preview(row) for rows in found for row in rows]

    async def _find(self, id: int, *arguments: Any) -> Any:
        ids = checks.ids([id])
        found = await self._survey(lambda store: store.user.rows("get_items", ids, *arguments))
        for rows in found.answers.values():
            for row in rows:
                return row
        for error in found.errors.values():
            raise error  # it may be on that server
        return None

    async def _rows(
        self, function: str, *arguments: Any, queue: str | None = None
    ) -> list[list[Any]]:
        found = await self._survey(lambda store: store.user.rows(function, *arguments), queue)
        return found.partial()

    async def _survey(
        self, question: Callable[[Store], Awaitable[T]], queue: str | None = None
    ) -> Survey[T]:
        async with self._databases.opened() as session:
            stores = session.stores if queue is None else [session.store(checks.queue_name(queue))]
            return await survey(stores, question, migrates=self._databases.settings.migrate)
