"""`keep_done` keeps results, and `wait_for` waits for one."""

import asyncio

import pytest

from aioqueue import FailItem
from tests.support import eventually
from tests.support.items import reaches


async def double(data):
    if data is None:
        raise FailItem("nothing to double")
    return {"twice": data * 2}


async def test_wait_for_returns_the_item_with_its_result(fleet):
    queue = fleet.serve(double, keep_done=60)
    ids = await queue.create_items(range(20))
    waiting = asyncio.gather(*map(queue.wait_for, ids))
    await fleet.drain()
    items = await waiting
    assert [(item.state, item.data, item.result) for item in items] == [
        ("done", number, {"twice": number * 2}) for number in range(20)
    ]
    assert await queue.items("done") == items
    assert await queue.number_of_items() == 0


async def test_by_default_nothing_is_kept(fleet):
    queue = fleet.serve(double)
    id = await queue.create_item(1)
    async with fleet.running():
        assert await queue.wait_for(id, timeout=30) is None
    assert await queue.items() == []


async def test_wait_for_returns_a_failed_or_cancelled_item(fleet):
    queue = fleet.serve(double)
    bad, unwanted = await queue.create_item(None), await queue.create_item(1, delay=3600)
    waiting = asyncio.gather(queue.wait_for(bad), queue.wait_for(unwanted))
    await fleet.drain()
    await queue.cancel_items([unwanted])
    failed, cancelled = await waiting
    assert (failed.state, cancelled.state) == ("failed", "cancelled")
    assert "nothing to double" in failed.error


async def test_wait_for_waits_through_retries(fleet):
    answers = [1, 0]

    async def handler(data):
        return 1 // answers.pop()

    queue = fleet.serve(handler, keep_done=60, retry_delay=0.05)
    async with fleet.running():
        item = await queue.wait_for(await queue.create_item(None), timeout=30)
    assert (item.state, item.attempt, item.result) == ("done", 2, 1)


async def test_wait_for_times_out(app):
    queue = app.queue("jobs")
    id = await queue.create_item(1)
    for timeout in (0, 0.05):
        with pytest.raises(TimeoutError):
            await queue.wait_for(id, timeout=timeout)


async def test_wait_for_blocks_under_sync(fleet):
    queue = fleet.serve(double, keep_done=60)
    async with fleet.running():
        item = await asyncio.to_thread(queue.sync.wait_for, await queue.create_item(2), 30)
    assert item.result == {"twice": 4}


@pytest.mark.parametrize(
    ("result", "kept"), [(None, None), ("a\x00b", "a\x00b"), (object(), None)], ids=list("ncx")
)
async def test_an_odd_result_does_not_fail_the_item(fleet, result, kept):
    async def handler(data):
        return result

    queue = fleet.serve(handler, keep_done=60)
    id = await queue.create_item(1)
    await fleet.drain()
    item = await queue.wait_for(id, timeout=0)
    assert (item.state, item.result) == ("done", kept)


async def test_a_batch_returns_one_result_for_each_item(fleet):
    async def handler(data):
        return [text.upper() for text in data]

    queue = fleet.serve(handler, batch_size=2, keep_done=60)
    await queue.create_items(list("abc"))
    await fleet.drain()
    assert [item.result for item in await queue.items("done")] == list("ABC")


async def test_expired_items_are_pruned_and_failed_ones_stay(fleet, conn, schema):
    async def pruned():
        return await conn.fetchval(f"select array_agg(id) from {schema}.finished") == [bad]

    queue = fleet.serve(double, keep_done=0.2)
    good, bad = await queue.create_items([1, None])
    await fleet.drain()
    await reaches(queue, good, None)
    async with fleet.running():
        await eventually(pruned)
