"""`connection=`, and the best-effort queue."""

import asyncpg
import pytest

from aioqueue import PayloadError
from tests.support.items import claim_all, payloads


@pytest.mark.parametrize("reliable", [True, False])
@pytest.mark.parametrize(("end", "left"), [("commit", [1, 2, 3]), ("rollback", [])])
async def test_items_share_the_fate_of_the_callers_transaction(app, conn, reliable, end, left):
    queue = app.queue("q", reliable=reliable)
    await conn.execute("begin")
    await queue.create_item(1, connection=conn)
    await queue.create_items([2, 3], connection=conn)
    assert await queue.number_of_items() == 0
    await conn.execute(end)
    assert await claim_all(queue) == left


async def test_a_refused_item_leaves_the_transaction_usable(app, conn):
    queue = app.queue("q")
    async with conn.transaction():
        with pytest.raises(PayloadError):
            await queue.create_item(float("nan"), connection=conn)
        with pytest.raises(ValueError, match="priority"):
            await queue.create_item(1, priority=9, connection=conn)
        await queue.create_item(2, connection=conn)
    assert await payloads(queue) == [2]


async def test_a_pool_is_refused_but_its_connections_work(app, dsn):
    queue = app.queue("q")
    async with asyncpg.create_pool(dsn, min_size=1) as pool:
        with pytest.raises(TypeError, match="pool"):
            await queue.create_item(1, connection=pool)
        async with pool.acquire() as conn:
            await queue.create_item(2, connection=conn)
    assert await payloads(queue) == [2]


@pytest.fixture
async def durability(app, conn, schema):
    """Gives the `synchronous_commit` in force as each item so far was committed."""
    await conn.execute(f"""
        create table {schema}.commits (n serial, setting text);
        create function {schema}.note_commit() returns trigger language plpgsql as $$ begin
            insert into {schema}.commits (setting) select current_setting('synchronous_commit');
            return null;
        end $$;
        create constraint trigger note_commit after insert on {schema}.items
        initially deferred for each row execute function {schema}.note_commit()
    """)
    return lambda: conn.fetchval(f"select array_agg(setting order by n) from {schema}.commits")


async def test_only_best_effort_enqueues_skip_the_wait_for_the_disk(app, durability):
    fast, safe = app.queue("q", reliable=False), app.queue("q")
    for queue in fast, safe:
        await queue.create_item(1)
        await queue.create_items([2, 3])
        queue.sync.create_item(4)
    assert await durability() == ["off"] * 4 + ["on"] * 4


async def test_a_best_effort_item_never_weakens_a_callers_transaction(app, conn, durability):
    async with conn.transaction():
        await app.queue("q", reliable=False).create_item(1, connection=conn)
    assert await durability() == ["on"]
