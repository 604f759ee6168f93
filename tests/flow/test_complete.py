"""`complete` finishes an item inside the handler's transaction."""

import asyncio
import threading

import psycopg
import pytest

import aioqueue
from aioqueue import LeaseLost
from tests.support import eventually
from tests.support.items import emptied, states


@pytest.fixture
async def books(conn, connect, dsn, schema):
    table = f"{schema}.books"
    await conn.execute(f"create table {table} (entry integer)")

    class Books:
        insert = f"insert into {table} values "

        async def begin(self, *entries, isolation="read committed"):
            """A connection with `entries` written in its open transaction."""
            own = await connect()
            await own.execute(f"begin isolation level {isolation}")
            await own.executemany(self.insert + "($1)", [[entry] for entry in entries])
            return own

        async def enter(self, *entries, ending="commit"):
            own = await self.begin(*entries)
            try:
                await aioqueue.complete(connection=own)
                await own.execute(ending)
            finally:
                await own.close()

        def enter_sync(self, entry):
            with psycopg.connect(dsn) as own:
                own.execute(self.insert + "(%s)", [entry])
                aioqueue.complete_sync(connection=own)

        async def entries(self):
            return sorted(entry for (entry,) in await conn.fetch(f"table {table}"))

    return Books()


async def test_the_item_ends_with_the_transaction_and_not_before(fleet, books):
    seen = []

    async def handler(data):
        conn = await books.begin(data)
        await aioqueue.complete(connection=conn)
        seen.extend(await states(queue, id))
        await conn.execute("commit")
        seen.extend(await states(queue, id))

    queue = fleet.serve(handler)
    id = await queue.create_item(1)
    await fleet.drain()
    await eventually(lambda: len(seen) == 2)
    assert (seen, await books.entries()) == (["running", None], [1])


async def test_a_rollback_undoes_the_completion(fleet, books):
    async def handler(data):
        if aioqueue.current_item().attempt == 1:
            await books.enter(data, ending="rollback")
            raise ValueError
        await books.enter(data)

    queue = fleet.serve(handler, retry_delay=0)
    await queue.create_item(1)
    await fleet.finish(queue)
    assert await books.entries() == [1]


@pytest.mark.parametrize("options", [{}, {"batch_size": 4}], ids=str)
async def test_an_error_after_the_commit_does_not_run_the_item_again(app, books, options):
    calls = []

    @app.worker("jobs", retry_delay=0, **options)
    async def handler(data):
        calls.extend(entries := data if options else [data])
        await books.enter(*entries)
        raise ValueError

    await app.queue("jobs").create_items(range(4))
    report = (await app.cron())["jobs"]
    assert sorted(calls) == await books.entries() == [0, 1, 2, 3]
    assert (report.done, report.retried, await app.queue("jobs").items()) == (4, 0, [])


async def test_a_death_after_the_commit_does_not_run_the_item_again(app, books, project):
    project.write_app(f"""
        import asyncpg

        @app.worker("jobs")
        async def handler(data):
            conn = await asyncpg.connect(os.environ["AIOQUEUE_DSN"])
            async with conn.transaction():
                await conn.execute("{books.insert} ($1)", data)
                await complete(connection=conn)
            os._exit(9)
    """)
    await app.queue("jobs").create_item(1)
    await project.script("from tasks import *; asyncio.run(app.cron())").finish(9)
    assert (await app.queue("jobs").items(), await books.entries()) == ([], [1])


@pytest.mark.parametrize("rival_is_done", [False, True])
async def test_a_worker_that_lost_its_item_cannot_commit(app, books, rival_is_done):
    queue, refusals = app.queue("jobs"), []

    @app.worker("jobs")
    def handler(data):  # a thread, which nothing but the fence can stop
        queue.sync.release_items()
        rival = queue.sync.claim_item()
        if rival_is_done:
            queue.sync.delete_item(rival)
        try:
            books.enter_sync(data)
        except LeaseLost as error:
            refusals.append(error)
            raise

    await queue.create_item(1)
    report = await app.run("jobs", items_limit=1)
    assert (len(refusals), await books.entries(), report["jobs"].done) == (1, [], 0)
    assert await queue.number_of_items() == (0 if rival_is_done else 1)


@pytest.mark.parametrize("isolation", ["repeatable read", "serializable"])
async def test_renewals_and_progress_do_not_break_a_snapshot(fleet, books, isolation):
    async def handler(data):
        async def renewed():
            return (await queue.get_item(id)).progress == "half"

        conn = await books.begin(data, isolation=isolation)
        aioqueue.set_progress("half")
        await eventually(renewed)
        await aioqueue.complete(connection=conn)
        await conn.execute("commit")

    queue = fleet.serve(handler, max_attempts=1, global_concurrency=1)
    id = await queue.create_item(1, key="k")
    await fleet.finish(queue)
    assert (await books.entries(), await queue.items()) == ([1], [])


async def test_an_open_completion_holds_up_no_other_item(fleet, books):
    async def others_are_done():
        return await books.entries() == [1, 2, 3]

    async def handler(data):
        conn = await books.begin(data)
        await aioqueue.complete(connection=conn)
        if data == 0:
            await queue.create_items([1, 2, 3], key="other")
            await eventually(others_are_done)
        await conn.execute("commit")

    queue = fleet.serve(handler, max_attempts=1, global_concurrency=2)
    await queue.create_item(0, key="k")
    await fleet.finish(queue)
    assert await books.entries() == [0, 1, 2, 3]


async def test_children_and_successors_see_the_completed_writes(fleet, books):
    found = {}

    async def handler(data):
        found[data] = await books.entries()
        await books.enter(data)

    queue = fleet.serve(handler)
    await queue.create_item(1, key="k")
    second = await queue.create_item(2, key="k")
    await fleet.serve(handler, "other").create_item(3, after=[second])
    await fleet.drain()
    assert found == {1: [], 2: [1], 3: [1, 2]}


async def test_a_batch_with_a_bad_item_writes_the_others_once(fleet, books):
    async def handler(data):
        await books.enter(*data, ending="rollback" if 5 in data else "commit")
        if 5 in data:
            raise ValueError

    queue = fleet.serve(handler, batch_size=8, max_attempts=1)
    await queue.create_items(range(8))
    await fleet.drain()
    assert await books.entries() == [0, 1, 2, 3, 4, 6, 7]
    assert [item.data for item in await queue.items("failed")] == [5]


async def test_the_result_of_a_completed_item_is_kept(fleet, books):
    async def handler(data):
        await books.enter(data)
        await asyncio.sleep(0.1)
        return data * 2

    queue = fleet.serve(handler, keep_done=60)
    id = await queue.create_item(21)
    async with fleet.running():
        assert (await queue.wait_for(id, timeout=30)).result == 42


async def test_complete_sync_in_a_plain_handler(fleet, books):
    def handler(data):
        books.enter_sync(data)
        raise ValueError

    queue = fleet.serve(handler, max_attempts=1)
    await queue.create_items(range(3))
    await fleet.finish(queue)
    assert (await books.entries(), await queue.items()) == ([0, 1, 2], [])


async def test_a_cancelled_item_cannot_be_completed(fleet, books):
    """Its children are cancelled already, so its writes must not land."""
    started, cancelled = threading.Event(), threading.Event()

    def handler(data):
        started.set()
        cancelled.wait(30)
        books.enter_sync(data)

    queue = fleet.serve(handler)
    id = await queue.create_item(1)
    async with fleet.running():
        await eventually(started.is_set)
        assert await queue.cancel_items([id]) == 1
        cancelled.set()
        await emptied(queue)
    assert (await books.entries(), await states(queue, id)) == ([], ["cancelled"])


async def test_complete_works_only_in_a_handler(conn):
    with pytest.raises(RuntimeError, match="process_item"):
        await aioqueue.complete(connection=conn)
