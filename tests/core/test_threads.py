"""Plain handlers, which run in threads that cannot be cancelled."""

import asyncio
import threading
import time

import pytest

from aioqueue import current_item
from tests.support import eventually
from tests.support.workers import outcome


async def test_concurrency_sets_the_number_of_threads(app):
    meeting, seen = threading.Barrier(50, timeout=30), {}

    @app.worker("q", concurrency=50)
    def work(data):
        meeting.wait()
        seen[current_item().id] = data

    ids = await app.queue("q").create_items(range(50))
    await app.cron()
    assert seen == {id: n for n, id in enumerate(ids)}


@pytest.mark.parametrize("cause", ["timeout", "deadline", "stop"])
@pytest.mark.parametrize(("divisor", "count"), [(1, "done"), (0, "retried")])
async def test_a_threads_real_outcome_counts(make_app, cause, divisor, count):
    app, stop = make_app(stop_timeout=0), asyncio.Event()
    loop = asyncio.get_running_loop()

    @app.worker("q", grace=0, timeout=0.05 if cause == "timeout" else None)
    def work(data):
        if cause == "stop":
            loop.call_soon_threadsafe(stop.set)
        time.sleep(0.4)
        return 1 / data

    async with app:
        await app.queue("q").create_item(divisor)
        counts = None
        while not counts:
            report = await app.run("q", time_limit=0.3 if cause == "deadline" else None, stop=stop)
            _, counts = outcome(report["q"])
        assert counts == {count: 1}
        errors = [item.error.partition(":")[0] for item in await app.queue("q").items()]
    assert errors == ([] if divisor else ["ZeroDivisionError"])


async def test_a_thread_keeps_its_slot_and_lease_past_its_timeout(app):
    started, finish = [], threading.Event()

    @app.worker("q", concurrency=1, timeout=0.05, lease_time=1.5)
    def work(data):
        started.append(data)
        finish.wait(30)

    id, _ = await app.queue("q").create_items([1, 2])
    run = asyncio.create_task(app.run("q"))
    await eventually(lambda: started)
    await asyncio.sleep(1.7)
    state, seen = (await app.queue("q").get_item(id)).state, started.copy()
    finish.set()
    assert outcome((await run)["q"]) == ("empty", {"done": 2})
    assert (state, seen) == ("running", [1])
