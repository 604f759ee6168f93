"""Callers that are cancelled at any moment leave nothing behind."""

import asyncio
import gc
import random
import threading
from contextlib import suppress

import anyio
import pytest

from tests.faults.rig import register
from tests.support import eventually
from tests.support.backends import backends, waiting_for_locks
from tests.support.workers import Gate


async def by_asyncio(call, delay):
    with suppress(TimeoutError):
        async with asyncio.timeout(delay):
            return await call()


async def by_anyio(call, delay):
    with anyio.move_on_after(delay):
        return await call()


@pytest.fixture(params=[(by_asyncio, "read committed"), (by_anyio, "repeatable read")])
def cancel(request, set_default):
    """Under REPEATABLE READ the library opens transactions of its own, which could be left open."""
    cancel, isolation = request.param
    set_default("default_transaction_isolation", isolation)
    return cancel


class Moments:
    """Random delays that follow the machine's speed, so that about half fall inside the call."""

    def __init__(self, cancel):
        self.cancelled = 0
        self._cancel, self._random, self._span = cancel, random.Random(1), 0.005

    async def interrupt(self, call):
        result = await self._cancel(call, self._random.uniform(0, self._span))
        self.cancelled += result is None
        self._span *= 1.1 if result is None else 0.75
        return result


async def test_cancelled_enqueues_harm_no_other_caller(cancel, make_app, postgres):
    moments, confirmed, stop = Moments(cancel), {}, asyncio.Event()

    async def bystander(name):
        while not stop.is_set():
            confirmed[await queue.create_item([name])] = [name]
            await asyncio.sleep(0.002)

    async with make_app() as app:
        queue = app.queue("q")
        async with asyncio.TaskGroup() as tasks:
            for name in "ab":
                tasks.create_task(bystander(name))
            for n in range(300):
                options = {"unique_key": n} if n % 4 == 0 else {}  # these get their own statement
                call = lambda: queue.create_item(n, **options)  # noqa: B023, E731
                if id := await moments.interrupt(call):
                    confirmed[id] = n
            stop.set()
        await eventually(lambda: not backends(postgres, "state <> 'idle'"))
        stored = {item.id: item.data for item in await queue.items(limit=10**6)}

    assert moments.cancelled >= 100
    assert confirmed.items() <= stored.items()
    numbers = [data for data in stored.values() if isinstance(data, int)]
    assert len(numbers) == len(set(numbers))
    await eventually(lambda: not backends(postgres))


async def test_cancelled_cron_runs_strand_nothing(cancel, make_app, postgres):
    app, moments, finished = make_app(), Moments(cancel), set()

    async def act(data):
        await asyncio.sleep(0.001)
        finished.add(data)

    register(app, "async", act, lease_time=600, max_attempts=1, concurrency=2)
    queue = app.queue("q")
    tasks, threads = asyncio.all_tasks(), set(threading.enumerate())
    async with app:
        for n in range(0, 300, 2):
            await queue.create_items([n, n + 1])
            await moments.interrupt(app.cron)
            assert await queue.items("running") == []
        await app.cron()
        assert await queue.items() == []

    assert moments.cancelled >= 75
    assert finished == set(range(300))
    await eventually(lambda: not backends(postgres))
    await eventually(lambda: asyncio.all_tasks() <= tasks)
    await eventually(
        lambda: not any("aioqueue" in t.name for t in {*threading.enumerate()} - threads)
    )


async def test_a_cancelled_first_use_leaves_a_whole_schema_or_none(cancel, make_app, postgres):
    app, moments = make_app(), Moments(cancel)
    register(app, "async", Gate(open=True))
    for _ in range(40):
        await moments.interrupt(app.cron)
    await eventually(lambda: not backends(postgres))

    async with app:
        await app.queue("q").create_item(1)
        assert (await app.cron())["q"].done == 1


async def test_a_cancelled_call_does_not_go_on_waiting_in_the_server(app, conn, postgres):
    queue = app.queue("q")
    async with conn.transaction():
        await queue.create_item("first", unique_key="k", connection=conn)
        for _ in range(3):
            twin = asyncio.create_task(queue.create_item("twin", unique_key="k"))
            await eventually(lambda: waiting_for_locks(postgres))
            twin.cancel()
            await asyncio.wait([twin])
            await eventually(lambda: not waiting_for_locks(postgres), timeout=10)


async def test_a_call_may_be_cancelled_after_its_app_has_closed(app, make_app, conn, postgres):
    async with conn.transaction():
        await app.queue("q").create_item("first", unique_key="k", connection=conn)
        async with make_app() as other:
            twin = asyncio.create_task(other.queue("q").create_item("twin", unique_key="k"))
            await eventually(lambda: waiting_for_locks(postgres))
        twin.cancel()
        await asyncio.wait([twin])
    await eventually(lambda: not backends(postgres, "state <> 'idle'"))
    gc.collect()  # whatever was left unfinished warns now

    assert [item.data for item in await app.queue("q").items()] == ["first"]
