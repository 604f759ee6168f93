"""A multi-host DSN leads to whichever server takes writes."""

import asyncio

import pytest

from tests.faults.rig import register
from tests.support import eventually
from tests.support.addresses import through
from tests.support.items import emptied
from tests.support.relay import Relay
from tests.support.workers import Gate


@pytest.mark.parametrize("old_primary", ["read-only", "down"])
async def test_workers_and_producers_move_to_the_promoted_replica(
    own_server, make_app, schema, old_primary
):
    replica = own_server.replica()
    app = make_app(through(own_server.dsn, own_server.port, replica.port))
    queue, gate = app.queue("q"), Gate()
    register(app, "async", gate, lease_time=9)

    def fail_over():
        if old_primary == "read-only":  # its connections stay open
            own_server.sql("alter system set default_transaction_read_only = on")
            own_server.sql("select pg_reload_conf()")
        replica.catch_up(own_server)
        if old_primary == "down":
            own_server.stop()
        replica.promote()

    async with app.working():
        await queue.create_item("running")
        await eventually(lambda: gate.started)
        await asyncio.to_thread(fail_over)
        await queue.create_item("new")
        await eventually(lambda: "new" in gate.started)
        renewed = f"select id from {schema}.leases where id = 1"
        await eventually(lambda: replica.sql(renewed))
        gate.open = True
        await emptied(queue)
    async with app:
        await queue.create_item("cron")
        await app.cron()

    assert (gate.started, gate.cancelled) == (["running", "new", "cron"], [])
    assert replica.sql(f"select count(*) from {schema}.items") == [(0,)]


async def test_a_first_host_that_is_silent_does_not_hide_the_second(make_app, postgres):
    with Relay(postgres.dsn) as silent:
        silent.freeze()
        app = make_app(through(postgres.dsn, silent.port, postgres.port) + "?connect_timeout=2")
        register(app, "async", Gate(open=True))
        async with app:
            await app.queue("q").create_item(1)
            assert (await app.cron())["q"].done == 1


async def test_leases_are_renewed_past_a_first_host_that_is_silent(app, make_app, postgres):
    with Relay(postgres.dsn) as silent:
        silent.freeze()
        dsn = through(postgres.dsn, silent.port, postgres.port) + "?connect_timeout=2"
        worker, started = make_app(dsn), []

        async def act(data):
            started.append(data)
            await asyncio.sleep(4)

        register(worker, "async", act, lease_time=3)
        await app.queue("q").create_item(1)
        async with worker.working():
            await emptied(app.queue("q"))

    assert started == [1]
