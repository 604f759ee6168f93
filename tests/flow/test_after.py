"""An item with `after` is blocked until those items are done."""

import asyncio
import random

import pytest

import aioqueue
from aioqueue import FailItem
from tests.support import eventually
from tests.support.items import crash, emptied, reaches, states


async def fail(data):
    raise FailItem("no")


async def test_a_chain_across_queues(fleet):
    seen = []

    async def handler(data):
        seen.append(data)

    queues = [fleet.serve(handler, name) for name in "abc"]
    last = None
    for number in range(12):
        last = await queues[-number % 3].create_item(number, after=last)
    await fleet.drain()
    assert seen == list(range(12))


async def test_fan_out_then_fan_in(fleet):
    queue, seen = fleet.record()
    root = await queue.create_item("root", priority=-4)
    pages = await queue.create_items(range(200), after=[root])
    await queue.create_item("publish", after=pages, priority=4)
    await fleet.drain()
    assert (seen[0], sorted(seen[1:-1]), seen[-1]) == ("root", list(range(200)), "publish")


async def test_a_random_graph_runs_parents_first(fleet):
    chance, done, early = random.Random(3), set(), []

    async def handler(parents):
        early.extend(set(parents) - done)
        await asyncio.sleep(chance.random() / 500)
        done.add(aioqueue.current_item().id)

    queues, ids = [fleet.serve(handler, name) for name in "ab"], []
    async with fleet.running():
        for _ in range(150):
            parents = chance.sample(ids[-10:], min(len(ids), 3))
            key = chance.choice([None, 1, 2])
            ids.append(await chance.choice(queues).create_item(parents, after=parents, key=key))
        await eventually(lambda: len(done) == 150)
    assert early == []


async def test_waiting_for_counts_the_rest(app):
    parents, children = app.queue("parents"), app.queue("children")
    ids = await parents.create_items(range(3))
    child = await children.create_item("child", after=ids + ids)
    for left in (3, 2, 1):
        item = await children.get_item(child)
        assert (item.state, item.waiting_for) == ("blocked", left)
        assert await children.claim_item() is None
        await parents.delete_item(await parents.claim_item())
    item = await children.get_item(child)
    assert (item.state, item.waiting_for) == ("ready", 0)
    assert (await children.claim_item()).id == child


@pytest.mark.parametrize("keep_done", [0, 60])
async def test_parents_that_are_done_already_do_not_block(fleet, keep_done):
    queue, seen = fleet.record(keep_done=keep_done)
    parent = await queue.create_item("parent", after=[])
    await fleet.drain()
    await queue.create_item("child", after=[parent])
    await fleet.drain()
    assert seen == ["parent", "child"]


async def test_a_child_keeps_its_own_delay(fleet):
    queue, _ = fleet.record()
    child = await queue.create_item("child", after=await queue.create_item("parent"), delay=3600)
    await fleet.drain()
    assert await states(queue, child) == ["delayed"]


@pytest.mark.parametrize("fails_first", [False, True])
async def test_a_failed_parent_blocks_and_is_named_until_a_retry_succeeds(fleet, fails_first):
    broken = True

    async def handler(data):
        if broken:
            raise FailItem("no")

    parents = fleet.serve(handler, "parents")
    children, seen = fleet.record("children")
    await children.create_items(range(40), delay=3600)  # so that the id is no stray digit
    parent = await parents.create_item("parent")
    if fails_first:
        await fleet.drain()
    child = await children.create_item("child", after=[parent])
    await fleet.drain()
    item = await children.get_item(child)
    assert (item.state, item.waiting_for, seen) == ("blocked", 1, [])
    assert str(parent) in item.error
    broken = False
    await parents.retry_failed()
    assert (await children.get_item(child)).error is None
    await fleet.drain()
    assert seen == ["child"]


async def test_a_crashed_or_delayed_parent_is_not_done(fleet):
    parents = fleet.app.queue("parents")
    children, _ = fleet.record("children")
    child = await children.create_item("child", after=await parents.create_item("parent"))
    await crash(parents)
    await parents.delay_item(await parents.claim_item(), 3600)
    await fleet.drain()
    assert await states(children, child) == ["blocked"]


@pytest.mark.parametrize("failed", [False, True], ids=["waiting", "failed"])
@pytest.mark.parametrize("removal", ["cancel_items", "delete_items", "delete_queue"])
async def test_removing_a_parent_cancels_its_descendants(app, removal, failed):
    app.worker("parents")(fail)
    parents, children = app.queue("parents"), app.queue("children")
    parent, other = await parents.create_item(0), await children.create_item(0)
    child = await children.create_item(1, after=[parent, other])
    grandchild = await children.create_item(2, after=[child])
    if failed:
        await app.cron()
    await getattr(parents, removal)(*[] if removal == "delete_queue" else [[parent]])
    assert await states(children, other, child, grandchild) == ["ready", "cancelled", "cancelled"]


async def test_children_of_an_already_cancelled_parent_are_cancelled(fleet):
    queue, seen = fleet.record()
    ids = [await queue.create_item(0)]
    await queue.cancel_items(ids)
    for number in range(1, 6):
        ids.append(await queue.create_item(number, after=ids[-1]))
    if fleet.mode == "cron":
        await fleet.app.cron()
    else:
        await fleet.finish(queue)
    assert (await states(queue, *ids), seen) == (["cancelled"] * 6, [])


async def test_the_last_two_parents_finish_at_once(fleet, connect):
    """Each commits without having seen the other's end."""
    both_completed = asyncio.Barrier(2)

    async def handler(data):
        conn = await connect()
        async with conn.transaction():
            await aioqueue.complete(connection=conn)
            await both_completed.wait()

    parents = fleet.serve(handler, "parents")
    children, seen = fleet.record("children")
    await children.create_item("child", after=await parents.create_items(list("ab")))
    await fleet.drain()
    assert seen == ["child"]


async def test_a_parent_finishes_while_the_child_is_uncommitted(fleet, conn):
    queue, seen = fleet.record()
    parent = await queue.create_item("parent")
    async with conn.transaction():
        await queue.create_item("child", after=[parent], connection=conn)
        await fleet.drain()
        assert seen == ["parent"]
    await fleet.drain()
    assert seen == ["parent", "child"]


async def test_a_parent_is_cancelled_while_the_child_is_uncommitted(fleet, conn):
    queue, seen = fleet.record()
    parent = await queue.create_item("parent")
    async with conn.transaction():
        child = await queue.create_item("child", after=[parent], connection=conn)
        await queue.cancel_items([parent])
    await fleet.finish(queue)
    assert (await states(queue, child), seen) == (["cancelled"], [])


async def test_a_child_arrives_while_its_parents_end_is_uncommitted(fleet, conn):
    """Neither side sees the other, so only a later look can free the child."""
    completed, commit = asyncio.Event(), asyncio.Event()

    async def handler(data):
        async with conn.transaction():
            await aioqueue.complete(connection=conn)
            completed.set()
            await commit.wait()

    parents = fleet.serve(handler, "parents")
    children, seen = fleet.record("children")
    parent = await parents.create_item("parent")
    async with fleet.running():
        await completed.wait()
        await children.create_item("child", after=[parent])
        assert await children.claim_item() is None
        commit.set()
        await emptied(children)
    assert seen == ["child"]


async def test_a_whole_graph_in_one_transaction(fleet, conn):
    queue, seen = fleet.record()
    async with fleet.running():
        async with conn.transaction():
            parent = await queue.create_item("parent", delay=0.1, connection=conn)
            await queue.create_item("child", after=[parent], connection=conn)
        await emptied(queue)
    assert seen == ["parent", "child"]


@pytest.mark.parametrize(("key_concurrency", "passes"), [(1, []), (2, ["next"])])
async def test_a_child_holds_its_key_only_where_order_is_promised(fleet, key_concurrency, passes):
    parents = fleet.app.queue("parents")
    queue, seen = fleet.record(key_concurrency=key_concurrency)
    await queue.create_item("child", key="k", after=await parents.create_item("parent"))
    await queue.create_item("next", key="k")
    async with fleet.running():
        await queue.create_item("marker")
        await eventually(lambda: sorted(seen) == ["marker", *passes])
    seen.remove("marker")
    await parents.delete_item(await parents.claim_item())
    await fleet.drain()
    assert seen == (["next", "child"] if passes else ["child", "next"])


async def test_a_child_whose_parents_are_done_still_waits_for_its_key(fleet):
    queue, seen = fleet.record()
    await queue.create_item("head", key="k", delay=3600)
    child = await queue.create_item("child", key="k", after=await queue.create_item("parent"))
    await fleet.drain()
    assert (seen, await states(queue, child)) == (["parent"], ["blocked"])


async def test_a_cancelled_child_frees_its_key(fleet):
    queue, seen = fleet.record()
    parent = await queue.create_item("parent", delay=3600)
    child = await queue.create_item("child", key="k", after=[parent])
    await queue.create_item("next", key="k")
    await fleet.drain()
    await queue.cancel_items([parent])
    await reaches(queue, child, "cancelled")
    await fleet.drain()
    assert seen == ["next"]


async def test_a_twin_waits_for_its_duplicates_parents_too(fleet):
    queue, seen = fleet.record()
    first, second = await queue.create_item("first"), await queue.create_item("second", delay=3600)
    await queue.create_item("publish", unique_key="u", after=[first])
    await queue.create_item("publish", unique_key="u", after=[second])
    await fleet.drain()
    await queue.release_items([second])
    await fleet.drain()
    assert seen == ["first", "second", "publish"]


@pytest.mark.parametrize("bond", ["after", "key"])
async def test_a_duplicate_may_wait_for_what_waits_for_its_twin(fleet, bond):
    queue, seen = fleet.record()
    twin = await queue.create_item("twin", unique_key="u", key="k")
    middle = await queue.create_item("middle", **{bond: twin if bond == "after" else "k"})
    await queue.create_item("duplicate", unique_key="u", after=[middle])
    await fleet.drain()
    assert seen == ["twin", "middle", "duplicate"]


async def test_a_ready_twin_is_held_back_by_its_duplicates_parent(fleet):
    queue, seen = fleet.record()
    await queue.create_item("publish", unique_key="u")
    parent = await queue.create_item("parent", delay=0.3)
    await queue.create_item("publish", unique_key="u", after=[parent])
    await fleet.finish(queue)
    assert seen == ["parent", "publish"]


async def test_an_id_that_was_never_issued_is_refused(app):
    with pytest.raises(ValueError, match="after"):
        await app.queue("jobs").create_item("child", after=[1_000_000])
    assert await app.queue("jobs").number_of_items() == 0


async def test_twins_that_take_each_other_as_parents_at_once_make_no_cycle(fleet, conn):
    queue, seen = fleet.record()
    a, b = await queue.create_items(["a", "b"], unique_key=str)
    async with conn.transaction():
        await queue.create_item("a", unique_key="a", after=[b], connection=conn)
        other = asyncio.create_task(queue.create_item("b", unique_key="b", after=[a]))
        await asyncio.wait([other], timeout=1)  # it may wait for this transaction
    await other
    await fleet.drain()
    assert (set(seen), await queue.items()) == ({"a", "b"}, [])


async def test_a_twin_that_gains_a_parent_keeps_its_place_in_its_key(fleet):
    queue, seen = fleet.record()
    twin = await queue.create_item("twin", unique_key="u", key="k", delay=3600)
    await queue.create_item("next", key="k")
    await fleet.drain()
    parent = await queue.create_item("parent", delay=3600)
    await queue.create_item("twin", unique_key="u", key="k", after=[parent])
    for id in (twin, parent):
        assert seen == []
        await queue.release_items([id])
        await fleet.drain()
    assert seen == ["parent", "twin", "next"]


async def test_an_uncommitted_parent_is_not_taken_for_a_finished_one(app, conn):
    queue = app.queue("q")
    async with conn.transaction():
        parent = await queue.create_item("parent", connection=conn)
        with pytest.raises(ValueError, match="not committed yet"):
            await queue.create_item("child", after=parent)

    assert [item.data for item in await queue.items()] == ["parent"]
