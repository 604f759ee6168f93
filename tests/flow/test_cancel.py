"""Cancelling removes waiting items and interrupts running ones."""

import asyncio
import random
import threading

import pytest

from aioqueue import DelayedRequeue, FailItem, Requeue, SuspendQueue
from tests.support import eventually
from tests.support.items import emptied, reaches, states
from tests.support.workers import forever


async def test_items_that_wait_in_any_way_are_cancelled_and_stay_visible(fleet):
    queue, seen = fleet.record()
    ids = [await queue.create_item("ready"), await queue.create_item("delayed", delay=3600)]
    ids += await queue.create_items(["head", "blocked"], key="k")
    await queue.create_item("kept")
    assert await queue.cancel_items(ids) == 4
    await fleet.drain()
    assert (seen, await queue.number_of_items()) == (["kept"], 0)
    assert [item.id for item in await queue.items("cancelled")] == ids
    assert await queue.retry_failed() == 0


async def test_only_this_queues_unfinished_items_count(fleet):
    queue, _ = fleet.record(keep_done=60)
    done = await queue.create_item("done")
    await fleet.drain()
    foreign, own = await fleet.app.queue("other").create_item(1), await queue.create_item(1)
    assert await queue.cancel_items([]) == 0
    assert await queue.cancel_items([done, foreign, own, own, 10**9]) == 1
    assert await queue.cancel_items([own]) == 0
    assert await states(queue, done) + await states(fleet.app.queue("other"), foreign) == [
        "done",
        "ready",
    ]


async def test_a_running_handler_is_interrupted_long_before_its_renewal(fleet):
    started = asyncio.Event()

    async def handler(data):
        started.set()
        await forever()

    queue = fleet.serve(handler, lease_time=600, cron_time=600)
    id = await queue.create_item(1)
    async with fleet.running():
        await started.wait()
        assert await queue.cancel_items([id]) == 1
        assert (await queue.wait_for(id, timeout=15)).state == "cancelled"


async def test_the_key_and_the_slot_are_held_until_the_handler_has_stopped(fleet):
    events = []

    async def handler(data):
        events.append(data)
        if data == "first":
            try:
                await forever()
            finally:
                await asyncio.sleep(0.5)  # time enough for a successor that would not wait
                events.append("cleaned up")

    queue = fleet.serve(handler, lease_time=6, global_concurrency=1)
    first, _ = await queue.create_items(["first", "next"], key="k")
    async with fleet.running():
        await eventually(lambda: events)
        await queue.create_item("next")
        await queue.cancel_items([first])
        await emptied(queue)
    assert events == ["first", "cleaned up", "next", "next"]


@pytest.mark.parametrize(
    "ending",
    [ValueError(), Requeue(), DelayedRequeue(), SuspendQueue(), FailItem("no")],
    ids=lambda error: type(error).__name__,
)
async def test_a_cancelled_thread_never_returns_to_the_queue(fleet, ending):
    gate, seen = threading.Event(), []

    def handler(data):
        seen.append(data)
        gate.wait(30)
        raise ending

    queue = fleet.serve(handler, retry_delay=0)
    id = await queue.create_item(1)
    async with fleet.running():
        await eventually(lambda: seen)
        await queue.cancel_items([id])
        assert await states(queue, id) == ["running"]
        gate.set()
        await reaches(queue, id, "cancelled")
    assert seen == [1]


@pytest.mark.parametrize("way_back", ["crash", "release", "delay", "release_items"])
async def test_a_cancelled_claim_never_returns_to_the_queue(fleet, way_back):
    queue, seen = fleet.record()
    await queue.create_items(["cancelled", "next"], key="k")
    item = await queue.claim_item(lease_time=1 if way_back == "crash" else 600)
    await queue.cancel_items([item.id])
    assert not await queue.renew_item(item, 600)
    if way_back == "release":
        await queue.release_item(item)
    elif way_back == "delay":
        await queue.delay_item(item, 3600)
    elif way_back == "release_items":
        await queue.release_items()
    await fleet.finish(queue)
    assert (seen, await states(queue, item.id)) == (["next"], ["cancelled"])


async def test_the_rest_of_an_interrupted_batch_runs_again_uncharged(fleet):
    batches = []

    async def handler(data):
        batches.append(data)
        if "b" in data:
            await forever()

    queue = fleet.serve(handler, batch_size=3, keep_done=60, lease_time=6)
    _, b, _ = await queue.create_items(list("abc"))
    async with fleet.running():
        await eventually(lambda: any("b" in batch for batch in batches))
        await queue.cancel_items([b])
        await emptied(queue)
    assert [(item.state, item.attempt) for item in await queue.items()] == [
        ("done", 1),
        ("cancelled", 1),
        ("done", 1),
    ]


async def test_cancelling_tangled_graphs_beside_workers_strands_nothing(fleet):
    chance = random.Random(5)

    async def handler(data):
        await asyncio.sleep(0.002)

    queues, made = [fleet.serve(handler, name) for name in "ab"], []
    for _ in range(200):
        queue = chance.choice(queues)
        parents = [id for _, id in chance.sample(made, min(len(made), chance.randrange(4)))]
        made.append((queue, await queue.create_item(0, after=parents, key=chance.randrange(40))))
    async with fleet.running():
        await asyncio.gather(*(queue.cancel_items([id]) for queue, id in made[10:90:2]))
        for queue in queues:
            await emptied(queue)
