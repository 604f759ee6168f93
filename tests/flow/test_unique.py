"""A unique key adds nothing while a twin is waiting."""

import asyncio
from datetime import UTC, datetime, timedelta

import pytest

from aioqueue import DelayedRequeue, FailItem, Requeue
from tests.support import eventually
from tests.support.backends import waiting_for_locks
from tests.support.items import crash, emptied, states
from tests.support.workers import Gate

MODES = ["keep", "replace", "debounce"]
SOON, LATER = (datetime.now(UTC) + timedelta(days=days) for days in (1, 2))


@pytest.mark.parametrize(
    ("mode", "data", "due"),
    [("keep", "old", SOON), ("replace", "new", SOON), ("debounce", "new", LATER)],
    ids=MODES,
)
async def test_what_a_duplicate_changes(app, mode, data, due):
    queue = app.queue("jobs")
    id = await queue.create_item("old", unique_key="u", run_at=SOON)
    assert await queue.create_item("new", unique_key="u", run_at=LATER, on_duplicate=mode) == id
    assert [(item.data, item.run_at) for item in await queue.items()] == [(data, due)]


async def test_debounce_can_bring_an_item_forward(fleet):
    queue, seen = fleet.record()
    await queue.create_item("old", unique_key="u", delay=3600)
    async with fleet.running():
        await queue.create_item("new", unique_key="u", on_duplicate="debounce")
        await emptied(queue)
    assert seen == ["new"]


@pytest.mark.parametrize(("mode", "kept"), [("keep", "a1"), ("replace", "a2"), ("debounce", "a2")])
async def test_twins_within_one_call(app, mode, kept):
    queue = app.queue("jobs")
    ids = await queue.create_items(
        ["a1", "-1", "b1", "a2", "-2"],
        unique_key=lambda data: data[0].strip("-") or None,
        on_duplicate=mode,
    )
    assert ids[0] == ids[3]
    assert len(set(ids)) == await queue.number_of_items() == 4
    assert [(await queue.get_item(id)).data for id in ids] == [kept, "-1", "b1", kept, "-2"]


async def test_a_unique_key_belongs_to_its_queue(app):
    ids = {await app.queue(name).create_item(1, unique_key="u") for name in "ab"}
    assert len(ids) == 2


async def test_a_running_twin_does_not_count(fleet):
    gate = Gate()
    queue = fleet.serve(gate.__call__)
    first = await queue.create_item("first", unique_key="u")
    async with fleet.running():
        await eventually(lambda: gate.started)
        assert await queue.create_item("second", unique_key="u") != first
        gate.open = True
        await emptied(queue)
    assert gate.started == ["first", "second"]


@pytest.mark.parametrize("key", [None, "k"])
@pytest.mark.parametrize("mode", MODES)
async def test_the_twin_waits_for_the_duplicates_commit_but_workers_do_not(fleet, conn, mode, key):
    queue, seen = fleet.record()
    await queue.create_item("twin", unique_key="u", key=key)
    async with conn.transaction():
        await queue.create_item("twin", unique_key="u", key=key, on_duplicate=mode, connection=conn)
        await queue.create_item("bystander")
        async with fleet.running():
            await eventually(lambda: seen)
        assert seen == ["bystander"]
    await fleet.finish(queue)
    assert seen == ["bystander", "twin"]


async def test_a_rolled_back_replacement_leaves_the_twin_as_it_was(fleet, conn):
    queue, seen = fleet.record()
    await queue.create_item("old", unique_key="u")
    await conn.execute("begin")
    await queue.create_item("new", unique_key="u", on_duplicate="replace", connection=conn)
    async with fleet.running():
        await conn.execute("rollback")
        await emptied(queue)
    assert seen == ["old"]


@pytest.mark.parametrize(("ending", "data"), [("commit", "first"), ("rollback", "second")])
async def test_a_duplicate_waits_for_an_uncommitted_twin(app, conn, postgres, ending, data):
    queue = app.queue("jobs")
    await conn.execute("begin")
    await queue.create_item("first", unique_key="u", connection=conn)
    second = asyncio.create_task(queue.create_item("second", unique_key="u"))
    await eventually(lambda: waiting_for_locks(postgres))
    await app.queue("other").create_item("is not held up")
    await conn.execute(ending)
    assert (await queue.get_item(await second)).data == data
    assert await queue.number_of_items() == 1


async def test_many_waiting_duplicates_leave_connections_for_other_calls(app, conn, postgres):
    queue = app.queue("jobs")
    async with conn.transaction():
        twin = await queue.create_item(0, unique_key="u", connection=conn)
        waiting = asyncio.gather(*(queue.create_item(n, unique_key="u") for n in range(20)))
        await eventually(lambda: waiting_for_locks(postgres))
        async with asyncio.timeout(20):
            await queue.create_item("is not held up")
    assert await waiting == [twin] * 20


async def test_a_run_always_starts_after_the_last_enqueue(fleet, connect):
    version, read = 0, []

    async def handler(data):
        read.append(version)

    async def produce():
        nonlocal version
        conn = await connect()
        for _ in range(30):
            async with conn.transaction():
                await queue.create_item(None, unique_key="u", connection=conn)
                await asyncio.sleep(0.001)
                version += 1

    queue = fleet.serve(handler)
    async with fleet.running():
        await asyncio.gather(produce(), produce(), produce())
        await emptied(queue)
    assert max(read) == 90


@pytest.mark.parametrize("key", [None, "k"])
@pytest.mark.parametrize(
    "setback",
    [ValueError(), Requeue(), DelayedRequeue(0.01), FailItem("no")],
    ids=lambda error: type(error).__name__,
)
async def test_an_item_can_come_back_while_a_newer_twin_waits(fleet, setback, key):
    seen = []

    async def handler(data):
        seen.append(data)
        if seen == ["old"]:
            await queue.create_item("new", unique_key="u", key=key, delay=3600)
            raise setback

    async def ran_again():
        await queue.retry_failed()
        return seen == ["old", "old"]

    queue = fleet.serve(handler, retry_delay=0.01)
    await queue.create_item("old", unique_key="u", key=key)
    async with fleet.running():
        await eventually(ran_again)
    assert [item.data for item in await queue.items()] == ["new"]


@pytest.mark.parametrize("key", [None, "k"])
@pytest.mark.parametrize("way_back", ["crash", "release", "delay", "release_items"])
async def test_a_claimed_item_can_come_back_while_a_newer_twin_waits(fleet, way_back, key):
    queue, seen = fleet.record()
    await queue.create_item("old", unique_key="u", key=key)
    [old] = await (crash(queue) if way_back == "crash" else queue.claim_items(1))
    await queue.create_item("new", unique_key="u", key=key)
    if way_back == "release":
        assert await queue.release_item(old)
    elif way_back == "delay":
        assert await queue.delay_item(old, 0.05)
    elif way_back == "release_items":
        assert await queue.release_items([old.id]) == 1
    await fleet.finish(queue)
    assert (seen if key else sorted(seen, reverse=True)) == ["old", "new"]


async def test_a_cancelled_twin_does_not_count(app):
    queue = app.queue("jobs")
    first = await queue.create_item(1, unique_key="u")
    await queue.cancel_items([first])
    second = await queue.create_item(2, unique_key="u")
    assert await states(queue, first, second) == ["cancelled", "ready"]


@pytest.mark.parametrize("mode", MODES)
async def test_batches_with_the_same_keys_in_opposite_order_do_not_deadlock(fleet, connect, mode):
    queue, seen = fleet.record()

    async def produce(numbers):
        conn = await connect()
        for _ in range(8):
            async with conn.transaction():
                await queue.create_items(
                    numbers,
                    unique_key=str,
                    key=lambda n: n % 50,
                    on_duplicate=mode,
                    connection=conn,
                )

    async with fleet.running():
        await asyncio.gather(produce(range(200)), produce(range(199, -1, -1)))
        await emptied(queue)
    assert set(seen) == set(range(200))


async def test_with_a_key_one_runs_and_at_most_one_waits(fleet):
    gate = Gate()
    queue = fleet.serve(gate.__call__)
    options = {"key": "k", "unique_key": "k", "on_duplicate": "replace"}
    await queue.create_item(0, **options)
    async with fleet.running():
        await eventually(lambda: gate.started)
        [waiting] = {await queue.create_item(number, **options) for number in range(1, 6)}
        assert await states(queue, waiting) == ["blocked"]
        gate.open = True
        await emptied(queue)
    assert gate.started == [0, 5]


@pytest.mark.parametrize("new_key", ["k", "another", None])
async def test_a_debounced_twin_runs_whatever_key_the_duplicate_had(fleet, new_key):
    queue, seen = fleet.record(key_concurrency=2)
    await queue.create_item("old", unique_key="u", key="k")
    await queue.create_item("new", unique_key="u", key=new_key, on_duplicate="debounce", delay=1)
    await fleet.finish(queue)
    assert seen == ["new"]


async def test_on_duplicate_is_checked(app):
    with pytest.raises(ValueError, match="unique_key"):
        await app.queue("jobs").create_item(1, on_duplicate="replace")
    with pytest.raises(ValueError, match="debounce"):
        await app.queue("jobs").create_item(1, unique_key="u", on_duplicate="merge")
