"""Every kind of `connection=`, behind one async face, so that each test runs on all of them."""

import asyncio
import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, asynccontextmanager, contextmanager
from functools import partial
from urllib.parse import urlsplit

import asyncpg
import django
import psycopg
from django.conf import settings
from django.db import connection as django_connection
from django.db import connections, transaction
from psycopg.rows import dict_row, scalar_row
from sqlalchemy import create_engine, make_url, text
from sqlalchemy.ext.asyncio import async_scoped_session, async_sessionmaker, create_async_engine
from sqlalchemy.orm import scoped_session, sessionmaker


def use_django(dsn, **changes):
    """Point Django's default database at `dsn`, for threads that have not connected yet."""
    if not settings.configured:
        engines = {"default": "postgresql", "lite": "sqlite3"}
        databases = {name: {"ENGINE": f"django.db.backends.{e}"} for name, e in engines.items()}
        settings.configure(DATABASES=databases)
        django.setup()
    url = urlsplit(dsn)
    connections.settings["default"].update(
        {"USER": url.username, "PASSWORD": url.password, "HOST": url.hostname, "PORT": url.port}
        | {"NAME": url.path[1:], "OPTIONS": {}, "CONN_MAX_AGE": 0}
        | changes
    )


# Each opener yields a connection and its way to run SQL. Unless `autocommit`, it commits at the
# end of the block, or rolls back after an error.


@asynccontextmanager
async def open_asyncpg(dsn, autocommit, *, pooled=False):
    async def own_codecs(connection):
        for name in ("json", "jsonb"):
            await connection.set_type_codec(
                name, encoder=json.dumps, decoder=json.loads, schema="pg_catalog"
            )

    async with (
        asyncpg.create_pool(dsn, min_size=0, init=own_codecs) as pool,
        pool.acquire() as proxy,
    ):
        connection = proxy if pooled else proxy._con
        if autocommit:
            yield connection, connection.execute
        else:
            async with connection.transaction():
                yield connection, connection.execute


@asynccontextmanager
async def open_psycopg_async(dsn, autocommit, **options):
    connection = await psycopg.AsyncConnection.connect(dsn, autocommit=autocommit, **options)
    async with connection:
        yield connection, connection.execute


@contextmanager
def open_psycopg(dsn, autocommit, **options):
    with psycopg.connect(dsn, autocommit=autocommit, **options) as connection:
        psycopg.types.json.set_json_dumps(lambda _: '"mangled"', connection)
        yield connection, connection.execute


@contextmanager
def open_psycopg_block(dsn, autocommit):
    with psycopg.connect(dsn, autocommit=True) as connection, ExitStack() as stack:
        if not autocommit:
            stack.enter_context(connection.transaction())
        yield connection, connection.execute


def engine_for(create, dsn, driver, autocommit=False):
    return create(
        make_url(dsn).set(drivername=f"postgresql+{driver}"),
        json_serializer=lambda _: '"mangled"',
        **{"isolation_level": "AUTOCOMMIT"} if autocommit else {},
    )


@asynccontextmanager
async def open_sqlalchemy_async(dsn, autocommit, *, driver, form):
    engine = engine_for(create_async_engine, dsn, driver, autocommit)
    sessions = async_scoped_session(async_sessionmaker(engine), asyncio.current_task)
    if form == "connection":
        connection = await engine.connect()
    else:
        connection = sessions if form == "scoped" else sessions()
    try:
        yield connection, lambda sql: connection.execute(text(sql))
        await connection.commit()
    finally:
        await connection.close()
        await engine.dispose()


@contextmanager
def open_sqlalchemy(dsn, autocommit, *, form):
    engine = engine_for(create_engine, dsn, "psycopg", autocommit)
    sessions = scoped_session(sessionmaker(engine))
    connection = {"connection": engine.connect, "session": sessions, "scoped": lambda: sessions}
    connection = connection[form]()
    try:
        yield connection, lambda sql: connection.execute(text(sql))
        connection.commit()
    finally:
        connection.close()
        engine.dispose()


@contextmanager
def open_django(dsn, autocommit, *, proxy=True, **options):
    use_django(dsn, OPTIONS=options)
    with ExitStack() as stack:
        stack.callback(connections.close_all)
        if not autocommit:
            stack.enter_context(transaction.atomic())
        cursor = stack.enter_context(django_connection.cursor())
        yield django_connection if proxy else connections["default"], cursor.execute


FORMS = ("connection", "session", "scoped")
ASYNC = {
    "asyncpg": open_asyncpg,
    "asyncpg-pooled": partial(open_asyncpg, pooled=True),
    "psycopg-async": open_psycopg_async,
    "psycopg-async-raw": partial(
        open_psycopg_async, cursor_factory=psycopg.AsyncRawCursor, row_factory=dict_row
    ),
    "psycopg-async-client": partial(open_psycopg_async, cursor_factory=psycopg.AsyncClientCursor),
} | {
    f"sqlalchemy-{driver}-{form}": partial(open_sqlalchemy_async, driver=driver, form=form)
    for driver in ("asyncpg", "psycopg")
    for form in FORMS
}
BLOCKING = {
    "psycopg": partial(open_psycopg, row_factory=dict_row),
    "psycopg-raw": partial(open_psycopg, cursor_factory=psycopg.RawCursor),
    "psycopg-client": partial(
        open_psycopg, cursor_factory=psycopg.ClientCursor, row_factory=scalar_row
    ),
    "psycopg-block": open_psycopg_block,
    "django": open_django,
    "django-alias-binding": partial(open_django, proxy=False, server_side_binding=True),
} | {f"sqlalchemy-{form}": partial(open_sqlalchemy, form=form) for form in FORMS}


@asynccontextmanager
async def producing(library, dsn, queue, *, autocommit=False):
    """Yields `await create_items(data, **options)`, on a connection of that library."""
    if library in ASYNC:
        async with ASYNC[library](dsn, autocommit) as (connection, _):
            yield partial(queue.create_items, connection=connection)
        return
    with ThreadPoolExecutor(1) as thread:

        def call(*args, **kwargs):
            return asyncio.wrap_future(thread.submit(*args, **kwargs))

        manager = BLOCKING[library](dsn, autocommit)
        connection, _ = await call(manager.__enter__)
        try:
            yield partial(call, queue.sync.create_items, connection=connection)
        except Exception as error:
            await call(manager.__exit__, type(error), error, None)
            raise
        await call(manager.__exit__, None, None, None)
