"""An app is tied to no task and no event loop."""

import asyncio
import sys

import anyio
import pytest

from aioqueue import ConfigurationError
from tests.faults.rig import register
from tests.faults.tour import tour
from tests.support import eventually
from tests.support.backends import backends
from tests.support.items import emptied
from tests.support.workers import Gate


async def test_working_may_be_left_in_another_task(make_app, postgres):
    app = make_app()
    register(app, "async", Gate(open=True))
    working = app.working()

    await asyncio.create_task(working.__aenter__())
    await app.queue("q").create_item(1)
    await emptied(app.queue("q"))
    await asyncio.create_task(working.__aexit__(None, None, None))

    await eventually(lambda: not backends(postgres))


async def test_working_hands_items_back_inside_a_cancelled_scope(app, make_app):
    worker, gate = make_app(stop_timeout=0), Gate()
    register(worker, "async", gate, lease_time=600)
    await app.queue("q").create_item(1)
    with anyio.CancelScope() as scope:
        async with worker.working():
            await eventually(lambda: gate.started)
            scope.cancel()
            await anyio.sleep_forever()

    assert (await app.queue("q").claim_item()).attempt == 1


def test_one_app_serves_one_loop_after_another(make_app, kind):
    app, gate = make_app(), Gate(open=True)
    register(app, kind, gate)
    queue = app.queue("q")

    async def use(n):
        async with app.working():
            await queue.create_item(n)
            await emptied(queue)
        async with app:
            await queue.create_item(-n)
        await app.cron()

    asyncio.run(use(1))
    asyncio.run(use(2))

    assert gate.started == [1, -1, 2, -2]


async def test_use_from_the_wrong_loop_says_what_to_do(app):
    queue = app.queue("q")

    async def properly():
        async with app:
            await queue.create_item(2)

    with pytest.raises(ConfigurationError, match=r"another event loop.*queue\.sync"):
        await asyncio.to_thread(asyncio.run, queue.create_item(1))
    await asyncio.to_thread(asyncio.run, properly())

    assert [item.data for item in await queue.items()] == [2]


@pytest.mark.skipif(sys.version_info < (3, 12), reason="eager tasks came with Python 3.12")
async def test_everything_works_on_a_loop_with_eager_tasks(make_app):
    asyncio.get_running_loop().set_task_factory(asyncio.eager_task_factory)
    await tour(make_app())
