"""A transaction that enqueues, against one that inserts a row through the same library."""

import asyncio
import json
import threading
from collections.abc import AsyncIterator, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, contextmanager
from functools import partial
from time import perf_counter
from typing import Any

import asyncpg
import psycopg
import sqlalchemy
from django import db
from sqlalchemy.ext.asyncio import AsyncSession, create_async_engine
from sqlalchemy.orm import Session

from aioqueue import App, Queue
from benchmarks.interfaces.lab import Lab, Note, Row, notes, warm
from tests.integrations.libraries import use_django

[NOTE] = notes(1)
TEXT = json.dumps(vars(NOTE))
INSERT = "insert into aioqueue.plain (data) values ({}) returning id"
NAMED = sqlalchemy.text(INSERT.format(":data"))
# Taking turns spreads a change in the machine's speed over both. The first pair warms up.
TURNS = ("plain", "enqueue") * 4
SPELL = 0.06

# Each opener yields a connection, its way to begin a transaction, and its plain insert.


@asynccontextmanager
async def with_asyncpg(dsn: str) -> AsyncIterator[Any]:
    conn = await asyncpg.connect(dsn)
    yield conn, conn.transaction, partial(conn.fetchval, INSERT.format("$1"), TEXT)
    await conn.close()


@asynccontextmanager
async def with_psycopg_async(dsn: str) -> AsyncIterator[Any]:
    async with await psycopg.AsyncConnection.connect(dsn) as conn:
        yield conn, conn.transaction, partial(conn.execute, INSERT.format("%s"), [TEXT])


@asynccontextmanager
async def with_sqlalchemy_async(dsn: str) -> AsyncIterator[Any]:
    engine = create_async_engine(dsn.replace("://", "+asyncpg://"))
    async with AsyncSession(engine) as session:
        yield session, session.begin, partial(session.scalar, NAMED, {"data": TEXT})
    await engine.dispose()


@contextmanager
def with_psycopg(dsn: str) -> Iterator[Any]:
    with psycopg.connect(dsn) as conn:
        yield conn, conn.transaction, partial(conn.execute, INSERT.format("%s"), [TEXT])


@contextmanager
def with_sqlalchemy(dsn: str) -> Iterator[Any]:
    engine = sqlalchemy.create_engine(dsn.replace("://", "+psycopg://"))
    with Session(engine) as session:
        yield session, session.begin, partial(session.scalar, NAMED, {"data": TEXT})
    engine.dispose()


@contextmanager
def with_django(dsn: str) -> Iterator[Any]:
    def insert() -> None:
        with db.connection.cursor() as cursor:
            cursor.execute(INSERT.format("%s"), [TEXT])
            cursor.fetchone()

    use_django(dsn)
    yield db.connection, db.transaction.atomic, insert
    db.connection.close()


async def in_tasks(opener: Any, queue: Queue[Note], clients: int) -> list[list[float]]:
    async def client() -> list[float]:
        rates = []
        async with opener() as (connection, begin, insert):
            enqueue = partial(queue.create_item, NOTE, connection=connection)
            for turn in TURNS:
                await barrier.wait()
                began, count = perf_counter(), 0
                while (took := perf_counter() - began) < SPELL:
                    async with begin():
                        await (insert() if turn == "plain" else enqueue())
                    count += 1
                rates.append(count / took)
        return rates

    barrier = asyncio.Barrier(clients)
    return await asyncio.gather(*(client() for _ in range(clients)))


async def in_threads(opener: Any, queue: Queue[Note], clients: int) -> list[list[float]]:
    def client() -> list[float]:
        rates = []
        with opener() as (connection, begin, insert):
            enqueue = partial(queue.sync.create_item, NOTE, connection=connection)
            for turn in TURNS:
                barrier.wait(30)
                began, count = perf_counter(), 0
                while (took := perf_counter() - began) < SPELL:
                    with begin():
                        insert() if turn == "plain" else enqueue()
                    count += 1
                rates.append(count / took)
        return rates

    barrier = threading.Barrier(clients)
    with ThreadPoolExecutor(clients) as threads:
        started = [asyncio.wrap_future(threads.submit(client)) for _ in range(clients)]
        return await asyncio.gather(*started)


LIBRARIES = {
    "asyncpg": (with_asyncpg, in_tasks),
    "psycopg, async": (with_psycopg_async, in_tasks),
    "SQLAlchemy, async": (with_sqlalchemy_async, in_tasks),
    "psycopg": (with_psycopg, in_threads),
    "SQLAlchemy": (with_sqlalchemy, in_threads),
    "Django": (with_django, in_threads),
}


async def adapters(lab: Lab) -> AsyncIterator[Row]:
    app = App(lab.dsn)
    async with app:
        await warm(app)
        with psycopg.connect(lab.dsn) as conn:
            conn.execute("create table aioqueue.plain (id bigserial primary key, data json)")
        for name, (opener, run) in LIBRARIES.items():
            for clients in (1, 8):
                rates = await run(partial(opener, lab.dsn), app.queue("q", Note), clients)
                plain, ours = (sum(sum(each[start::2]) for each in rates) for start in (2, 3))
                yield Row(f"{name}, {clients} at once: cost against INSERT", plain / ours, "x", 1.5)
