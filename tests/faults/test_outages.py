"""A network or a server that fails under a worker."""

import asyncio
import os
import signal
import time

import pytest

from aioqueue import DatabaseUnavailable, FailItem
from tests.faults.rig import register, running
from tests.support import eventually
from tests.support.backends import backends, waiting_for_locks
from tests.support.items import emptied, in_state
from tests.support.workers import Gate, complaints


@pytest.mark.parametrize("fault", ["cut", "drop_replies"])
async def test_outcomes_that_meet_a_broken_connection_are_written_once(
    app, make_app, relay, caplog, fault, kind, mode
):
    queue, worker, gate = app.queue("q"), make_app(relay.dsn), Gate()

    async def act(data):
        await gate(data)
        if data == "retry":
            raise ValueError
        if data == "fail":
            raise FailItem

    size = {"batch_size": 1} if kind == "batch" else {}
    register(worker, kind, act, retry_delay=600, keep_done=600, **size)
    await queue.create_items(["done", "retry", "fail"])
    async with running(worker, mode) as report:
        await eventually(lambda: len(gate.started) == 3)
        getattr(relay, fault)()
        gate.open = True
        await eventually(lambda: relay.dropped or complaints(caplog)[2:])
        relay.restore()
        await eventually(lambda: report["q"].done and report["q"].retried and report["q"].failed)

    assert sorted(gate.started) == ["done", "fail", "retry"]
    assert (report["q"].done, report["q"].retried, report["q"].failed) == (1, 1, 1)
    states = [(item.state, item.attempt) for item in await queue.items()]
    assert states == [("done", 1), ("delayed", 2), ("failed", 1)]


async def test_an_outcome_outlives_an_outage_longer_than_its_lease(app, make_app, relay, mode):
    queue, worker, started = app.queue("q"), make_app(relay.dsn), []

    async def act(data):
        started.append(data)
        relay.cut()

    register(worker, "async", act, lease_time=1)
    await queue.create_item(1)
    async with running(worker, mode):
        await eventually(lambda: started)
        await in_state(queue, "ready", 1)
        relay.restore()
        await emptied(queue)

    assert started == [1]


@pytest.mark.parametrize("key", [None, "k"])
async def test_a_claim_whose_reply_is_lost_does_not_wait_for_its_lease(
    app, make_app, relay, conn, schema, postgres, key
):
    queue, worker, first, rest = app.queue("q"), make_app(relay.dsn), Gate(), Gate(open=True)
    act = lambda data: (first if data == "first" else rest)(data)  # noqa: E731
    register(worker, "async", act, lease_time=600, concurrency=2 if key else 1)
    await queue.create_items(["first", "next"], key=key)
    if key:  # this one overtakes, so the worker's place is past the key's next item
        await queue.create_item("other")
    async with worker.working():
        await eventually(lambda: first.started)
        await emptied(queue, left=2)
        async with conn.transaction():  # holds the round trip up until replies are dropped
            await conn.execute(f"lock {schema}.items in exclusive mode")
            first.open = True
            await eventually(lambda: waiting_for_locks(postgres))
            relay.drop_replies()
        await emptied(queue, left=1)
        relay.restore()
        await emptied(queue)

    assert rest.started.count("next") == 1


async def test_an_enqueue_whose_reply_is_lost_raises_and_is_not_repeated(app, make_app, relay):
    async with make_app(relay.dsn) as producer:
        await producer.queue("q").create_item(1)
        relay.drop_replies()
        second = asyncio.create_task(producer.queue("q").create_item(2))
        await emptied(app.queue("q"), left=2)
        relay.restore()
        with pytest.raises(DatabaseUnavailable):
            await second
        await producer.queue("q").create_item(3)

    assert [item.data for item in await app.queue("q").items()] == [1, 2, 3]


async def test_work_resumes_after_each_outage_with_one_log_line(own_server, make_app, caplog):
    app, gate = make_app(own_server.dsn), Gate(open=True)
    names = ["a", "b", "c"]
    for name in names:
        register(app, "async", gate, name)

    async def serves():
        for name in names:
            await app.queue(name).create_item(name)
        for name in names:
            await emptied(app.queue(name))

    async with app.working():
        await serves()
        for how in "fast", "immediate":
            await asyncio.to_thread(own_server.stop, how)
            await eventually(lambda: complaints(caplog))
            with pytest.raises(DatabaseUnavailable):
                await app.queue("a").create_item("refused")
            await asyncio.sleep(1)  # long enough for several retries
            await asyncio.to_thread(own_server.start)
            with caplog.at_level("INFO", "aioqueue"):
                await serves()
                await eventually(lambda: "is back" in caplog.text)
            assert len(complaints(caplog)) == 1
            caplog.clear()

        victims = set(backends(own_server))
        assert await asyncio.to_thread(own_server.kill_backends)
        await eventually(lambda: not victims & set(backends(own_server)))
        await asyncio.to_thread(backends, own_server)  # the loop sees its sockets close
        await serves()
        assert len(complaints(caplog)) <= 1

    assert sorted(gate.started) == sorted(names * 4)


async def test_a_running_item_rides_out_a_crash_of_postgres(own_server, make_app, mode):
    app, gate = make_app(own_server.dsn), Gate()
    register(app, "async", gate, concurrency=2)
    async with app:
        await app.queue("q").create_items(range(10))
        async with running(app, mode) as report:
            await eventually(lambda: len(gate.started) == 2)
            await asyncio.to_thread(own_server.stop)
            gate.open = True
            await asyncio.to_thread(own_server.start)
            await eventually(lambda: report["q"].done == 10)
        assert await app.queue("q").items() == []

    assert gate.started == list(range(10))


async def test_working_starts_while_postgres_is_away(app, make_app, relay):
    worker = make_app(relay.dsn)
    register(worker, "async", Gate(open=True))
    await app.queue("q").create_item(1)
    relay.cut()
    async with worker.working():
        relay.restore()
        await emptied(app.queue("q"))


async def test_cron_reports_an_outage_that_outlasts_its_budget(app, make_app, relay):
    worker, started = make_app(relay.dsn), []

    async def act(data):
        started.append(data)
        relay.cut()

    register(worker, "async", act, cron_time=3, grace=0, concurrency=1)
    await app.queue("q").create_items([1, 2])
    async with running(worker, "cron") as report:
        await eventually(lambda: started)
        await asyncio.sleep(3.5)  # past the budget
        relay.restore()

    assert report["q"].ended == "error"
    assert "cannot reach Postgres" in report["q"].error
    assert [item.data for item in await app.queue("q").items()] == [2]


async def test_a_silent_listener_is_covered_by_polling_and_then_replaced(app, postgres, caplog):
    def listeners():
        return set(backends(postgres, "query ~* '^listen|transaction_read_only.*off'"))

    register(app, "async", Gate(open=True))
    async with app.working():
        [frozen] = await eventually(listeners)
        os.kill(frozen, signal.SIGSTOP)
        try:
            await app.queue("q").create_item(1)
            await emptied(app.queue("q"))
            await eventually(lambda: listeners() - {frozen})
        finally:
            os.kill(frozen, signal.SIGCONT)

    assert len(complaints(caplog)) <= 1


async def test_a_server_that_refuses_writes_is_one_outage(app, conn, schema, caplog):
    register(app, "async", Gate(open=True))
    await app.queue("q").create_item(1)
    await conn.execute(f"""
        create sequence {schema}.refusals;
        create function {schema}.refuse() returns trigger language plpgsql as $$
        begin perform nextval('{schema}.refusals'); raise disk_full; end $$;
        create trigger refuse before update on {schema}.items
        for each row execute function {schema}.refuse()
    """)
    began = time.monotonic()
    async with app.working():
        await eventually(lambda: conn.fetchval(f"select last_value > 5 from {schema}.refusals"))
        assert time.monotonic() - began > 1, "it did not back off"
        await conn.execute(f"drop trigger refuse on {schema}.items")
        await emptied(app.queue("q"))

    assert len(complaints(caplog)) == 1
