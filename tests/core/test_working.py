"""`async with app.working()`."""

import asyncio
import signal
import statistics
import threading
import time

import pytest

from tests.support import eventually
from tests.support.items import claim_all
from tests.support.workers import collect, forever, outcome


async def test_it_serves_every_queue_or_those_named(app):
    chosen, rest = collect(app, "a"), collect(app, "b", cron_time=None)
    await app.queue("b").create_item(1)
    async with app.working(["a"]):
        await app.queue("a").create_item(1, delay=0.1)
        await eventually(lambda: chosen)
    assert rest == []
    async with app.working():
        await eventually(lambda: rest)


async def test_it_has_no_budget(app):
    app.worker("q", cron_time=0)(lambda data: asyncio.sleep(0.05))
    await app.queue("q").create_item(1)
    async with app.working() as report:
        await eventually(lambda: report["q"].done)


async def test_leaving_gives_running_items_the_stop_timeout(make_app):
    app, started, leaving = make_app(stop_timeout=0.5), [], asyncio.Event()

    @app.worker("q", concurrency=2, max_attempts=1)
    async def work(data):
        started.append(data)
        await (leaving.wait() if data == "quick" else forever())

    async with app:
        await app.queue("q").create_items(["quick", "endless", "waiting"])
        async with app.working() as report:
            await eventually(lambda: len(started) == 2)
            asyncio.get_running_loop().call_later(0.05, leaving.set)
            began = time.monotonic()
        assert 0.49 < time.monotonic() - began < 8
        assert outcome(report["q"]) == ("stopped", {"done": 1, "released": 1})
        items = await app.queue("q").claim_items(9)
    assert [(i.data, i.attempt, i.error) for i in items] == [
        ("endless", 1, None),
        ("waiting", 1, None),
    ]


async def test_stops_never_add_up_to_a_failure(make_app):
    app, started = make_app(stop_timeout=0), asyncio.Queue()

    @app.worker("q", max_attempts=1)
    async def work(data):
        started.put_nowait(data)
        await forever()

    async with app:
        await app.queue("q").create_item(1)
        for _ in range(4):
            async with app.working():
                await started.get()
        assert await claim_all(app.queue("q")) == [1]


async def test_it_owns_its_tasks_and_threads_and_leaves_signals_alone(make_app):
    def handlers():
        return [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)]

    app = make_app()
    app.worker("q")(lambda data: None)
    before, tasks, threads = handlers(), asyncio.all_tasks(), set(threading.enumerate())
    with pytest.raises(KeyError, match="the block's own"):
        async with app.working() as report:
            await app.queue("q").create_item(1)
            await eventually(lambda: report["q"].done)
            assert handlers() == before
            raise KeyError("the block's own")
    assert asyncio.all_tasks() == tasks
    await eventually(
        lambda: all(t in threads or t.name.startswith("asyncio") for t in threading.enumerate())
    )


async def test_it_may_start_while_the_database_is_down(make_app, relay):
    app = make_app(relay.dsn)
    seen = collect(app)
    make_app().queue("q").sync.create_item(1)
    relay.cut()
    async with app.working():
        relay.restore()
        await eventually(lambda: seen)


@pytest.mark.parametrize("producer", ["app", "transaction", "sql"])
async def test_a_notification_wakes_it_before_the_next_poll(app, conn, schema, producer):
    started, waits = asyncio.Queue(), []

    @app.worker("q")
    async def work(data):
        started.put_nowait(data)

    async with app.working():
        for n in range(15):
            if producer == "sql":
                await conn.execute(f"select {schema}.create_item('q', '1')")
            else:
                async with conn.transaction():
                    await app.queue("q").create_item(
                        n, connection=None if producer == "app" else conn
                    )
            began = time.monotonic()
            await started.get()
            waits.append(time.monotonic() - began)
            await asyncio.sleep(0.02)  # so that the worker is idle again
    assert statistics.median(waits) < 0.5  # polling alone would take a second each time


async def test_polling_finds_an_item_that_nobody_announces(app):
    seen = collect(app)
    await app.queue("q").create_item("abandoned")
    await app.queue("q").claim_item(lease_time=0.3)
    async with app.working():
        await eventually(lambda: seen)
