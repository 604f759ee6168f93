"""A pause is stored, so it holds for every process."""

import asyncio
from time import monotonic

import pytest

from tests.support import eventually
from tests.support.items import emptied, reaches, states
from tests.support.workers import Gate


async def test_a_paused_queue_takes_items_and_starts_none(fleet):
    queue, seen = fleet.record()
    other, _ = fleet.record("other")
    await queue.pause()
    async with fleet.running():
        parent = await queue.create_item("plain")
        await queue.create_item("keyed", key="k", after=[parent])
        await other.create_item("goes on")
        await emptied(other)
        assert (seen, await queue.claim_item()) == ([], None)
        await queue.resume()
        await emptied(queue)
    assert seen == ["plain", "keyed"]


async def test_cron_and_run_say_paused(app, make_app):
    @app.worker("jobs")
    async def handler(data): ...

    async with make_app() as other:
        await other.queue("jobs").create_item(1)
        await other.queue("jobs").pause()
    for report in (await app.cron(), await app.run("jobs")):
        assert (report["jobs"].ended, report["jobs"].done) == ("paused", 0)


async def test_a_timed_pause_ends_by_itself(fleet):
    queue, _ = fleet.record()
    began = monotonic()
    await queue.pause(0.5)
    await queue.create_item(1)
    await fleet.finish(queue)
    assert monotonic() - began >= 0.5


async def test_the_latest_pause_counts(app):
    queue = app.queue("jobs")
    await queue.resume()
    await queue.create_item(1)
    await queue.pause()
    await queue.create_queue()
    assert await queue.claim_item() is None
    await queue.pause(0.05)
    await eventually(queue.claim_item)


async def test_a_running_item_finishes_and_the_next_waits(fleet):
    gate = Gate()
    queue = fleet.serve(gate.__call__)
    first, second = await queue.create_items(list("ab"), key="k")
    async with fleet.running():
        await eventually(lambda: gate.started)
        await queue.pause()
        gate.open = True
        await reaches(queue, first, None)
    assert (gate.started, await states(queue, second)) == (["a"], ["ready"])


async def test_a_pause_in_mid_drain_leaves_nothing_claimed(fleet):
    seen = []

    async def handler(data):
        seen.append(data)
        if data == 200:
            await queue.pause()
        await asyncio.sleep(0.001)

    async def still():
        return 200 in seen and not await queue.items("running")

    queue = fleet.serve(handler, concurrency=2, lease_time=600)
    await queue.create_items(range(3000))
    async with fleet.running():
        await eventually(still)
    assert len(seen) == 3000 - await queue.number_of_items() < 3000


@pytest.mark.parametrize("route", ["dsn", "pgbouncer"])  # through a pooler no hint arrives
async def test_a_batch_that_is_still_filling_goes_back(make_app, request, route):
    app = make_app(request.getfixturevalue(route))

    @app.worker("jobs", batch_wait=600)
    async def handler(data): ...

    queue = app.queue("jobs")
    async with app.working():
        id = await queue.create_item(1)
        await reaches(queue, id, "running")
        await queue.pause()
        await reaches(queue, id, "ready")
