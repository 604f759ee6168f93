"""Django's settings as a DSN, and the ORM in workers."""

import asyncio

import pytest
from asgiref.sync import sync_to_async
from django.db import connection

import aioqueue
from aioqueue.integrations import django
from tests.integrations.libraries import use_django
from tests.support import eventually


def backend():
    with connection.cursor() as cursor:
        cursor.execute("select pg_backend_pid()")
        return cursor.fetchone()[0]


def closed(conn, pids):
    query = "select count(*) = 0 from pg_stat_activity where pid = any($1)"
    return eventually(lambda: conn.fetchval(query, pids))


async def test_the_dsn_carries_awkward_logins_and_drops_only_djangos_options(
    postgres, dsn, schema, conn
):
    user, password = f"{schema} @:/é", "p@ss/#?%20 +&"
    postgres.sql(f"""create role "{user}" login noinherit password '{password}' in role app""")
    options = {"assume_role": "app", "isolation_level": 2, "sslmode": "disable", "pool": False}
    use_django(dsn, USER=user, PASSWORD=password, OPTIONS=options | {"connect_timeout": 20})
    async with aioqueue.App(django.dsn, schema=schema) as app:
        await app.queue("q").create_item(1)
    assert await conn.fetchval(f"select count(*) from {schema}.items") == 1

    use_django(dsn, OPTIONS={"sslmode": "require"})
    with pytest.raises(aioqueue.AioqueueError, match="SSL"):
        await aioqueue.App(django.dsn, schema=schema).migrate()
    with pytest.raises(aioqueue.ConfigurationError, match="is sqlite, not Postgres"):
        django.dsn("lite")


async def test_a_dropped_connection_costs_no_attempt(app, dsn, conn):
    use_django(dsn, CONN_MAX_AGE=None)
    django.instrument(app)
    pids = []

    @app.worker("q", concurrency=1, keep_done=60, max_attempts=1)
    def handler(data):
        pids.append(backend())

    queue = app.queue(handler)
    async with app.working():
        await queue.wait_for((await queue.create_items([1, 2]))[-1])
        await conn.execute("select pg_terminate_backend($1, 10000)", pids[0])
        assert (await queue.wait_for(await queue.create_item(3))).state == "done"
    assert pids[0] == pids[1] != pids[2]
    await closed(conn, pids)


async def test_connections_obey_their_max_age(app, dsn, conn):
    use_django(dsn, CONN_MAX_AGE=0)
    django.instrument(app)
    pids = []
    app.worker("q", concurrency=1)(lambda data: pids.append(backend()))
    await app.queue("q").create_items([1, 2])
    await app.run("q")
    assert len(set(pids)) == 2
    await closed(conn, pids)


async def test_async_handlers_get_a_connection_each(app, dsn, conn):
    use_django(dsn, CONN_MAX_AGE=None)
    django.instrument(app)
    pids, together = [], asyncio.Barrier(3)

    @app.worker("q")
    async def handler(data):
        pids.append(await sync_to_async(backend)())
        await together.wait()

    await app.queue("q").create_items(range(3))
    assert (await app.run("q"))["q"].done == len(set(pids)) == 3
    await closed(conn, pids)
