"""A pass through every feature that has SQL of its own, for use under unusual conditions."""

import asyncio

from aioqueue import current_item, set_progress
from tests.faults.rig import KINDS, MODES, register, running
from tests.support import eventually
from tests.support.items import emptied


async def tour(app):
    ran = []

    async def act(data):
        ran.append(data)

    async def flaky(data):
        if current_item().attempt == 1:
            set_progress("half")  # the lease keeper stores it
            await eventually(lambda: shows_progress(app.queue("flaky")))
            raise ValueError

    for kind in KINDS:
        register(app, kind, act, kind, keep_done=600)
    register(app, "async", act, "limited", global_concurrency=2, rate_limit=(1000, 1))
    register(app, "async", flaky, "flaky", retry_delay=0)
    app.schedule("scheduled", "0 0 1 1 *")
    queues = [app.queue(name) for name in [*KINDS, "limited"]]

    async with app:
        for mode in MODES:
            ran.clear()
            for queue in queues:
                parents = await asyncio.gather(*map(queue.create_item, range(5)))
                await queue.create_items(range(5, 10), key="k", unique_key=str, after=parents)
            async with running(app, mode):
                for queue in queues:
                    await emptied(queue)
            assert sorted(ran) == sorted([*range(10)] * len(queues))

        async with app.working() as report:
            await app.queue("flaky").create_item(1)
            await eventually(lambda: report["flaky"].done)
        assert report["flaky"].retried == 1

        queue = app.queue("by hand", reliable=False)
        first, second = await queue.create_items([1, 2])
        await queue.pause()
        assert await queue.claim_item() is None
        await queue.resume()
        item = await queue.claim_item()
        assert item.id == first
        assert await queue.renew_item(item)
        assert await queue.delete_item(item)
        assert await queue.cancel_items([second]) == 1
        await queue.delete_queue()
        assert await queue.items() == []


async def shows_progress(queue):
    return (await queue.items())[0].progress == "half"
