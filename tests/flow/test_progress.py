"""Progress is visible while an item runs, and survives a retry."""

import asyncio
import threading

import pytest

import aioqueue
from aioqueue import DelayedRequeue, FailItem, PayloadError, Requeue
from tests.support import eventually
from tests.support.workers import forever


async def shows(queue, id, progress):
    async def visible():
        return (await queue.get_item(id)).progress == progress

    await eventually(visible)


async def test_each_step_shows_long_before_the_lease_is_renewed(fleet):
    steps = asyncio.Queue()

    async def handler(data):
        while step := await steps.get():
            aioqueue.set_progress(step)

    queue = fleet.serve(handler, lease_time=600)
    id = await queue.create_item(None)
    async with fleet.running():
        for step in ({"page": 1}, 0.5):
            steps.put_nowait(step)
            await shows(queue, id, step)
        steps.put_nowait(None)


async def test_a_plain_handler_reports_too(fleet):
    gate = threading.Event()

    def handler(data):
        aioqueue.set_progress("half")
        gate.wait(30)

    queue = fleet.serve(handler)
    id = await queue.create_item(None)
    async with fleet.running():
        await shows(queue, id, "half")
        gate.set()


@pytest.mark.parametrize("setback", [ValueError(), Requeue(), DelayedRequeue()], ids=repr)
async def test_progress_is_a_checkpoint_for_the_next_run(fleet, setback):
    found = []

    async def handler(data):
        found.append(aioqueue.current_item().progress)
        if len(found) == 1:
            aioqueue.set_progress(7)
        if len(found) < 3:
            raise setback

    queue = fleet.serve(handler, retry_delay=0)
    await queue.create_item(None)
    await fleet.finish(queue)
    assert found == [None, 7, 7]


async def test_progress_survives_failing_and_a_retry_by_hand(fleet):
    async def handler(data):
        aioqueue.set_progress((aioqueue.current_item().progress or 0) + 1)
        raise FailItem("no")

    queue = fleet.serve(handler)
    id = await queue.create_item(None)
    for runs in (1, 2):
        await fleet.drain()
        assert (await queue.get_item(id)).progress == runs
        await queue.retry_failed()


async def test_progress_survives_the_deadline(app):
    @app.worker("jobs", cron_time=3, grace=0)
    async def handler(data):
        aioqueue.set_progress(7)
        await forever()

    id = await app.queue("jobs").create_item(None)
    await app.cron()
    item = await app.queue("jobs").get_item(id)
    assert (item.state, item.progress) == ("ready", 7)


async def test_progress_survives_a_crash(fleet, project):
    project.write_app("""
        @app.worker("jobs", lease_time=2)
        async def handler(data):
            set_progress(7)
            await forever()
    """)

    async def handler(data):
        return aioqueue.current_item().progress

    queue = fleet.serve(handler, keep_done=60)
    id = await queue.create_item(None)
    process = project.script("from tasks import *; asyncio.run(app.cron())")
    await shows(queue, id, 7)
    process.kill()
    await fleet.finish(queue)
    assert (await queue.get_item(id)).result == 7


async def test_progress_must_be_json(fleet):
    async def handler(data):
        with pytest.raises(PayloadError):
            aioqueue.set_progress(object())

    queue = fleet.serve(handler, max_attempts=1)
    await queue.create_item(None)
    await fleet.drain()
    assert await queue.items() == []


def test_set_progress_works_only_in_a_handler():
    with pytest.raises(RuntimeError, match="process_item"):
        aioqueue.set_progress(1)
