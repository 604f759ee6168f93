"""Enqueueing and draining through the Python API, one feature at a time."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from time import perf_counter
from typing import Any

import asyncpg
import pydantic

from aioqueue import App, Item, Queue, complete
from benchmarks.interfaces.lab import Lab, Note, Row, expect, notes, seconds, warm
from tests.support.relay import Relay

RATE = "items/s"
SPELL = 0.2


class Model(pydantic.BaseModel):
    id: int
    text: str


class Session:
    """An item service."""


async def singly(add: Callable[[], Awaitable[Any]], tasks: int = 1) -> float:
    async def repeat() -> int:
        count = 0
        while perf_counter() < began + SPELL:
            await add()
            count += 1
        return count

    await add()
    began = perf_counter()
    return sum(await asyncio.gather(*(repeat() for _ in range(tasks)))) / (perf_counter() - began)


async def in_bulk(queue: Queue[Any], data: list[Any], **options: Any) -> float:
    return len(data) / await seconds(queue.create_items(data, **options))


async def drained(app: App, name: str, count: int, failing: int = 0) -> float:
    began = perf_counter()
    report = (await app.run(name))[name]
    rate = count / (perf_counter() - began)
    expect(f"{name}: done", report.done, count - failing)
    expect(f"{name}: left", await app.queue(name).number_of_items(), failing)
    return rate


async def nothing(data: Note) -> None:
    pass


async def enqueue(lab: Lab) -> AsyncIterator[Row]:
    data = notes(lab.sized(20_000))
    note = data[0]

    def blocking() -> float:
        queue.sync.create_item(note)
        count = lab.sized(300)
        began = perf_counter()
        for _ in range(count):
            queue.sync.create_item(note)
        return count / (perf_counter() - began)

    async with App(lab.dsn) as app, asyncpg.create_pool(lab.dsn, min_size=1) as pool:
        await warm(app)
        for label, reliable in (("reliable=False", False), ("async", True)):
            queue = app.queue("q", Note, reliable=reliable)
            for tasks in (1, 32):
                rate = await singly(lambda queue=queue: queue.create_item(note), tasks)
                yield Row(f"single, {label}, {tasks} at once", rate, RATE)
            yield Row(f"bulk, {label}", await in_bulk(queue, data), RATE)
        yield Row("single, .sync", await asyncio.to_thread(blocking), RATE)
        took = await seconds(asyncio.to_thread(queue.sync.create_items, data))
        yield Row("bulk, .sync", len(data) / took, RATE)
        keys = iter(range(-1, -(10**9), -1))
        rate = await singly(lambda: queue.create_item(note, unique_key=next(keys)))
        yield Row("single, unique keys", rate, RATE)
        for label in ("unique keys", "unique keys, all duplicates"):
            yield Row(f"bulk, {label}", await in_bulk(queue, data, unique_key=lambda n: n.id), RATE)
        call = "select aioqueue.create_item('q', $1::text)"
        text = f'{{"id": 1, "text": "{note.text}"}}'
        async with pool.acquire() as connection:
            yield Row("single, SQL", await singly(lambda: connection.fetch(call, text)), RATE)
            count = len(data) // 5
            took = await seconds(
                connection.execute(f"{call} from generate_series(1, {count})", text)
            )
            yield Row("bulk, SQL, a call for each row", count / took, RATE)


async def drain(lab: Lab) -> AsyncIterator[Row]:
    def plain(data: Note) -> None:
        pass

    async def flaky(data: Note) -> None:
        if data.id % 10 == 0:
            raise ValueError("unlucky")

    async def served(data: Note, session: Session) -> None:
        pass

    async def completing(data: Note, pool: asyncpg.Pool) -> None:
        async with pool.acquire() as connection, connection.transaction():
            await complete(connection=connection)

    async def session() -> AsyncIterator[Session]:
        yield Session()

    def middleware(items: list[Item[Any]]) -> Iterator[None]:
        yield

    handlers: dict[str, tuple[Any, int]] = {
        "async handler": (nothing, 30_000),
        "plain handler in threads": (plain, 5_000),
        "mixed priorities": (nothing, 30_000),
        "unique keys": (nothing, 20_000),
        "10% failing": (flaky, 10_000),
        "item service": (served, 10_000),
        "middleware": (nothing, 10_000),
        "complete() in a transaction": (completing, 1_000),
    }
    async with asyncpg.create_pool(lab.dsn) as pool:
        for name, (handler, count) in handlers.items():
            app, data = App(lab.dsn), notes(lab.sized(count))
            app.worker(name)(handler)
            app.provide(asyncpg.Pool, pool)
            app.service(scope="item")(session)
            if name == "middleware":
                app.around_items(middleware)
            async with app:
                queue = app.queue(name, Note)
                priorities = range(-4, 5) if name == "mixed priorities" else [0]
                key = (lambda note: note.id) if name == "unique keys" else None
                for start, priority in enumerate(priorities):
                    part = data[start :: len(priorities)]
                    await queue.create_items(part, priority=priority, unique_key=key)
                failing = len(data[::10]) if handler is flaky else 0
                yield Row(name, await drained(app, name, len(data), failing), RATE)
    async with App(lab.dsn) as app:
        queue, count = app.queue("manual", Note), lab.sized(1000)

        async def one_by_one() -> None:
            while item := await queue.claim_item():
                await queue.delete_item(item)

        async def in_hundreds() -> None:
            while items := await queue.claim_items(100):
                await asyncio.gather(*map(queue.delete_item, items))

        async def in_tasks() -> None:
            await asyncio.gather(*(one_by_one() for _ in range(32)))

        async def blocking() -> None:
            def work() -> None:
                while item := queue.sync.claim_item():
                    queue.sync.delete_item(item)

            await asyncio.to_thread(work)

        await asyncio.to_thread(queue.sync.number_of_items)
        ways = {
            "one by one": one_by_one,
            "32 tasks": in_tasks,
            "100 at once": in_hundreds,
            ".sync": blocking,
        }
        for name, way in ways.items():
            await queue.create_items(notes(count))
            yield Row(f"manual claim and delete, {name}", count / await seconds(way()), RATE)
            expect(name, await queue.number_of_items(), 0)


async def through(dsn: str, name: str, kind: Any, data: list[Any]) -> list[Row]:
    """Bulk enqueue, drain and single enqueue of one kind of payload."""

    async def handler(data: kind) -> None:
        pass

    app = App(dsn)
    app.worker(name)(handler)
    async with app:
        await warm(app)
        queue = app.queue(handler)
        return [
            Row(f"{name}: bulk", await in_bulk(queue, data), RATE),
            Row(f"{name}: drain", await drained(app, name, len(data)), RATE),
            Row(f"{name}: single", await singly(lambda: queue.create_item(data[0])), RATE),
        ]


async def payloads(lab: Lab) -> AsyncIterator[Row]:
    small = notes(lab.sized(20_000))
    kinds = {
        "100 B dataclass": (Note, small),
        "100 B dict": (Any, [vars(note) for note in small]),
        "100 B pydantic": (Model, [Model(**vars(note)) for note in small]),
        "10 KB": (Note, notes(lab.sized(2_000), 10_000)),
        "1 MB": (Note, notes(lab.sized(20), 1_000_000)),
    }
    for name, (kind, data) in kinds.items():
        for row in await through(lab.dsn, name, kind, data):
            yield row


async def network(lab: Lab) -> AsyncIterator[Row]:
    with Relay(lab.dsn, delay=0.001) as relay:
        for row in await through(relay.dsn, "2 ms away", Note, notes(lab.sized(30_000))):
            yield row
        async with App(relay.dsn) as app:
            queue = app.queue("q")
            rate = await singly(lambda: queue.create_item(1), 32)
            yield Row("2 ms away: single, 32 at once", rate, RATE)
