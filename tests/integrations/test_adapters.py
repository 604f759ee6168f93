"""`connection=` with each library."""

import sqlite3
from contextlib import closing, suppress
from datetime import UTC, datetime, timedelta

import asyncpg
import psycopg
import pytest
from django.db import connections
from sqlalchemy import create_engine, event
from sqlalchemy.ext.asyncio import AsyncSession, create_async_engine
from sqlalchemy.orm import Session, sessionmaker

import aioqueue
from tests.integrations.libraries import ASYNC, BLOCKING, engine_for, producing, use_django

AWKWARD = {"z": "100% %s %(a)s :name $1 ' \" \\ {a,b} \x00 é 😀", "a": [1.5, None, "NULL", 2**62]}


class Undo(Exception):
    pass


@pytest.fixture(params=[*ASYNC, *BLOCKING])
def library(request):
    return request.param


async def test_items_commit_and_roll_back_with_the_caller(app, dsn, library):
    queue = app.queue("it's 100% :a $1")
    with suppress(Undo):
        async with producing(library, dsn, queue) as create:
            await create(["the first statement"])
            raise Undo
    assert await queue.number_of_items() == 0

    async with producing(library, dsn, queue) as create:
        ids = await create([AWKWARD]) + await create(["text", None, AWKWARD])
        assert await queue.number_of_items() == 0
    items = await queue.items()
    assert [item.id for item in items] == ids
    assert [item.data for item in items] == [AWKWARD, "text", None, AWKWARD]
    assert list(items[0].data) == ["z", "a"]


@pytest.mark.parametrize("count", [1, 2])
async def test_every_option_arrives(app, dsn, library, count):
    queue, later = app.queue("q"), datetime(2100, 1, 2, 3, 4, 5, 678, UTC)

    @app.around_create
    def tag(queue, count, metadata):
        metadata["tag"] = AWKWARD["z"]
        yield

    async with producing(library, dsn, queue, autocommit=True) as create:
        data = list(range(count))
        timed = await create(data, run_at=later, priority=-3, key='{"a,%s"}\\')
        delayed = await create(data, delay=timedelta(hours=1), key=lambda _: None)
        unique = await create(data, unique_key="NULL")
        assert await create(["new"], unique_key="NULL", on_duplicate="replace") == unique[:1]
        children = await create(data, after=timed + delayed)

    item = await queue.get_item(timed[-1])
    assert (item.run_at, item.priority, item.key) == (later, -3, '{"a,%s"}\\')
    assert item.metadata == {"tag": AWKWARD["z"]}
    item = await queue.get_item(delayed[-1])
    assert (item.state, item.key) == ("delayed", None)
    assert (item.run_at - item.created_at).total_seconds() == pytest.approx(3600, abs=1)
    item = await queue.get_item(unique[-1])
    assert (item.data, item.unique_key) == ("new", "NULL")
    assert (await queue.get_item(children[-1])).waiting_for == 2 * count


@pytest.fixture
async def completing(app, conn, dsn, schema, library):
    """Runs one item whose handler completes it and writes a row. Returns the rows and the item."""
    await conn.execute(f"create table {schema}.ledger (n int)")
    write, queue = f"insert into {schema}.ledger values (1)", app.queue("q")

    async def run(*, autocommit=False, before=lambda: None, after=lambda: None):
        async def handler(data):
            async with ASYNC[library](dsn, autocommit) as (connection, execute):
                before()
                await aioqueue.complete(connection=connection)
                await execute(write)
                after()

        def plain_handler(data):
            with BLOCKING[library](dsn, autocommit) as (connection, execute):
                before()
                aioqueue.complete_sync(connection=connection)
                execute(write)
                after()

        app.worker("q", keep_done=60)(handler if library in ASYNC else plain_handler)
        id = await queue.create_item(1)
        await app.run("q", items_limit=1)
        rows = await conn.fetchval(f"select count(*) from {schema}.ledger")
        return rows, await queue.get_item(id)

    return run


async def test_complete_commits_with_the_writes(completing):
    rows, item = await completing()
    assert (rows, item.state) == (1, "done")


async def test_complete_rolls_back_with_the_writes(completing):
    rows, item = await completing(after=lambda: 1 / 0)
    assert (rows, item.attempt) == (0, 2)
    assert "ZeroDivisionError" in item.error


async def test_complete_raises_once_the_item_is_taken_away(app, completing):
    completed = []
    rows, item = await completing(
        before=app.queue("q").sync.release_items, after=lambda: completed.append(True)
    )
    assert (rows, completed, item.state) == (0, [], "ready")


async def test_complete_is_refused_outside_a_transaction(completing):
    rows, item = await completing(autocommit=True)
    assert (rows, item.attempt) == (0, 2)
    assert "complete needs a transaction" in item.error


async def test_the_wrong_colour_of_connection_is_named(app, dsn, library):
    queue = app.queue("q")
    if library in ASYNC:
        async with ASYNC[library](dsn, False) as (connection, _):
            with pytest.raises(TypeError, match=r"is an async .* await `queue.create_item`"):
                queue.sync.create_item(1, connection=connection)
    else:
        async with producing(library, dsn, queue) as create:
            with pytest.raises(TypeError, match=r"is a blocking .* use `queue.sync`"):
                await queue.create_item(1, connection=create.keywords["connection"])
    assert await queue.number_of_items() == 0


async def test_pools_engines_and_strangers_are_refused(app, dsn):
    engine, queue = engine_for(create_engine, dsn, "psycopg"), app.queue("q")
    async with asyncpg.create_pool(dsn, min_size=0) as pool:
        with closing(sqlite3.connect(":memory:")) as stranger:
            async_engine = engine_for(create_async_engine, dsn, "asyncpg")
            for wrong in (pool, engine, async_engine, sessionmaker(engine), stranger, dsn):
                with pytest.raises(TypeError, match="not a pool or an engine") as caught:
                    await queue.create_item(1, connection=wrong)
                assert dsn not in str(caught.value)
                with pytest.raises(TypeError, match="not a pool or an engine"):
                    queue.sync.create_item(1, connection=wrong)
    assert await queue.number_of_items() == 0


def test_a_connection_to_another_kind_of_database_is_refused(make_app, dsn):
    use_django(dsn)
    engine, queue = create_engine("sqlite://"), make_app().queue("q")
    with Session(engine) as session:
        for connection in (session, connections["lite"]):
            with pytest.raises(aioqueue.ConfigurationError, match="leads to sqlite"):
                queue.sync.create_item(1, connection=connection)
    engine.dispose()


async def test_sqlalchemy_sees_the_statement_and_its_savepoints_hold(app, dsn, schema):
    engine, queue, seen = engine_for(create_async_engine, dsn, "asyncpg"), app.queue("q"), []
    event.listen(engine.sync_engine, "before_cursor_execute", lambda *args: seen.append(args[2]))
    async with AsyncSession(engine) as session, session.begin():
        with suppress(Undo):
            async with session.begin_nested():
                await queue.create_item("undone", connection=session)
                raise Undo
        await queue.create_item("kept", connection=session)
    await engine.dispose()
    assert [item.data for item in await queue.items()] == ["kept"]
    assert sum(schema in sql for sql in seen) == 2


def test_psycopg_in_pipeline_mode(make_app, dsn):
    queue = make_app().queue("q").sync
    with psycopg.connect(dsn) as connection, connection.pipeline():
        id = queue.create_item("piped", connection=connection)
    assert queue.get_item(id).data == "piped"


async def test_no_library_is_imported_that_the_user_has_not(project):
    project.write_app()
    script = project.script("""
        import contextlib, os, sys, psycopg
        from tasks import app
        with psycopg.connect(os.environ["AIOQUEUE_DSN"]) as connection:
            app.queue("q").sync.create_item(1, connection=connection)
        with contextlib.suppress(TypeError):
            app.queue("q").sync.create_item(1, connection=object())
        print(sorted({"sqlalchemy", "django", "opentelemetry", "prometheus_client", "pytest"}
                     & set(sys.modules)))
    """)
    assert (await script.finish()).stdout == "[]\n"
