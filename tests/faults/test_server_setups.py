"""Poolers, and servers whose defaults are not the usual ones."""

import asyncio
from contextlib import AsyncExitStack

import pytest

from tests.faults.rig import register
from tests.faults.tour import tour
from tests.support import eventually
from tests.support.backends import waiting_for_locks
from tests.support.items import emptied
from tests.support.workers import Gate, complaints


@pytest.mark.parametrize("isolation", ["read committed", "repeatable read"])
async def test_everything_works_through_pgbouncer_and_leaves_no_state(
    set_default, make_app, pgbouncer, connect, isolation, caplog
):
    set_default("default_transaction_isolation", isolation)
    await tour(make_app(pgbouncer))
    assert [line for line in complaints(caplog) if "flaky" not in line] == []

    async with AsyncExitStack() as stack:  # each open transaction has another server connection
        for _ in range(5):
            client = await connect(pgbouncer, statement_cache_size=0)
            await stack.enter_async_context(client.transaction())
            assert not await client.fetch("""
                select name from pg_settings where source = 'session' and setting <> reset_val
                    and name not in ('application_name', 'transaction_isolation')
                union all select name from pg_prepared_statements
                union all select pg_listening_channels()
                union all select locktype from pg_locks where locktype = 'advisory'
            """)


async def test_rivals_share_a_queue_through_pgbouncer(set_default, make_app, pgbouncer, connect):
    set_default("default_transaction_isolation", "repeatable read")
    apps, gate = [make_app(pgbouncer) for _ in range(3)], Gate(open=True)
    client = await connect(pgbouncer, statement_cache_size=0)
    async with AsyncExitStack() as stack:
        for app in apps:
            register(app, "async", gate)
        await asyncio.gather(*(stack.enter_async_context(app.working()) for app in apps))
        queue = apps[0].queue("q")
        async with client.transaction():
            await queue.create_items(range(200), connection=client)
        await asyncio.gather(*(queue.create_item(n, key=n % 9) for n in range(200, 300)))
        await emptied(queue)

    assert sorted(gate.started) == list(range(300))


async def test_everything_works_under_unusual_defaults(set_default, make_app, caplog):
    for name, value in {
        "default_transaction_isolation": "serializable",
        "search_path": "nowhere",
        "timezone": "Pacific/Chatham",
        "datestyle": "SQL, DMY",
        "intervalstyle": "sql_standard",
        "extra_float_digits": -3,
        "standard_conforming_strings": "off",
        "client_encoding": "LATIN1",
    }.items():
        set_default(name, value)
    await tour(make_app())

    assert [line for line in complaints(caplog) if "flaky" not in line] == []


async def test_a_worker_frozen_inside_a_transaction_holds_no_other_up(
    set_default, make_app, relay, conn, schema, postgres
):
    set_default("default_transaction_isolation", "repeatable read")
    frozen, other = make_app(relay.dsn, stop_timeout=0), make_app()
    for app in frozen, other:
        register(app, "async", Gate(open=True))
        app.schedule("q", "0 0 1 1 *")
    await other.cron()
    async with frozen, other:
        async with conn.transaction():
            await conn.execute(f"select from {schema}.schedules for update")
            stuck = asyncio.create_task(frozen.cron())
            await eventually(lambda: waiting_for_locks(postgres))
            relay.freeze()
        try:
            await other.queue("q").create_item(1)
            assert (await other.cron())["q"].done == 1
        finally:
            stuck.cancel()
            relay.restore()
            await asyncio.gather(stuck, return_exceptions=True)
