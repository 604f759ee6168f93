"""Looking at a queue's items, and waiting for them to change."""

from tests.support.waiting import eventually


async def payloads(queue, state=None):
    return [item.data for item in await queue.items(state)]


async def claim_all(queue):
    """The payloads that are claimable now, in the order in which they come."""
    return [item.data for item in await queue.claim_items(1000)]


async def states(queue, *ids):
    """The state of each item; None for one that left no record."""
    return [item and item.state for item in [await queue.get_item(id) for id in ids]]


async def reaches(queue, id, state):
    async def arrived():
        return await states(queue, id) == [state]

    await eventually(arrived)


async def in_state(queue, state, count):
    """Wait until exactly `count` items are in `state`."""

    async def reached():
        return len(await queue.items(state, limit=count + 1)) == count

    await eventually(reached)


async def emptied(queue, left=0):
    async def is_down_to_that():
        return await queue.number_of_items() == left

    await eventually(is_down_to_that)


async def crash(queue, count=1):
    """Do to the next items what a dying worker does: claim them, and let the lease lapse."""
    items = await queue.claim_items(count, lease_time=0.01)
    assert len(items) == count
    for item in items:
        await reaches(queue, item.id, "ready")
    return items
