"""The queue API. Each test runs through the async methods and through `queue.sync`."""

import asyncio
import inspect
from datetime import UTC, datetime, timedelta, timezone

import pytest

from aioqueue import FailItem, PayloadError
from tests.support import eventually
from tests.support.backends import waiting_for_locks
from tests.support.items import claim_all, payloads
from tests.support.workers import Point

HOUR = timedelta(hours=1)
HANDLES = [("delete_item",), ("release_item",), ("delay_item", 60), ("renew_item", 60)]


class InThread:
    """A `queue.sync` that is awaited, so that one test serves both interfaces."""

    def __init__(self, queue):
        self._sync = queue.sync

    def __getattr__(self, name):
        method = getattr(self._sync, name)
        assert not inspect.iscoroutinefunction(method)
        return lambda *args, **kwargs: asyncio.to_thread(method, *args, **kwargs)


@pytest.fixture(params=["async", "sync"])
def wrap(request):
    return InThread if request.param == "sync" else lambda queue: queue


@pytest.fixture
def queue(app, wrap):
    return wrap(app.queue("q"))


@pytest.fixture
def fail_all(app):
    @app.worker("q")
    async def fail(data):
        raise FailItem("no")

    return lambda: app.run("q")


async def test_an_item_is_created_claimed_and_deleted(queue):
    assert await queue.claim_item() is None
    id = await queue.create_item({"a": [1, None]})
    item = await queue.claim_item()
    assert (item.id, item.queue, item.data) == (id, "q", {"a": [1, None]})
    assert (item.state, item.attempt, item.error) == ("running", 1, None)
    assert abs(datetime.now(UTC) - item.created_at) < timedelta(minutes=5)
    assert await queue.claim_item() is None
    assert await queue.delete_item(item) is True
    assert await queue.get_item(id) is None
    assert await queue.number_of_items() == 0


async def test_bulk_ids_are_in_input_order(queue):
    ids = await queue.create_items(n for n in range(600))
    assert [(i.id, i.data) for i in await queue.claim_items(999)] == list(
        zip(ids, range(600), strict=True)
    )
    assert await queue.create_items([]) == []


def broken_input():
    yield from range(100)
    raise OSError("the source broke")


@pytest.mark.parametrize(
    ("values", "error"), [(lambda: [1, 2, object()], PayloadError), (broken_input, OSError)]
)
async def test_bulk_is_all_or_nothing(queue, values, error):
    with pytest.raises(error):
        await queue.create_items(values())
    assert await queue.number_of_items() == 0


@pytest.mark.parametrize("one_payload", ["text", {"a": 1, "b": 2}])
async def test_bulk_refuses_a_single_payload(queue, one_payload):
    with pytest.raises(TypeError, match="create_item"):
        await queue.create_items(one_payload)


async def test_higher_priority_comes_first_then_the_oldest(queue):
    for n, priority in enumerate([0, -4, 4, 0, 1, 4]):
        await queue.create_item(n, priority=priority)
    assert (await queue.claim_item()).data == 2
    assert [item.data for item in await queue.claim_items(2)] == [5, 4]
    assert await queue.claim_items(0) == []
    assert await claim_all(queue) == [0, 3, 1]


async def test_an_item_waits_until_it_is_due(queue):
    now = datetime.now(timezone(timedelta(hours=-9)))
    for options in {"delay": 3600}, {"delay": HOUR}, {"run_at": now + HOUR}:
        await queue.create_item("later", priority=4, **options)
    await queue.create_item("past", run_at=now - HOUR)
    await queue.create_item("zero", delay=0)
    assert await claim_all(queue) == ["past", "zero"]
    assert await payloads(queue, "delayed") == ["later"] * 3
    await queue.create_item("soon", delay=0.05)
    assert await eventually(lambda: claim_all(queue)) == ["soon"]


async def test_bad_options_are_refused_by_name(queue):
    for options in [
        {"priority": 5},
        {"priority": -5},
        {"priority": 1.5},
        {"delay": -1},
        {"delay": "1"},
        {"delay": float("nan")},
        {"run_at": datetime(2030, 1, 1)},
        {"run_at": datetime.now(UTC), "delay": 1},
        {"dealy": 1},
    ]:
        with pytest.raises((TypeError, ValueError), match=next(iter(options))):
            await queue.create_item(1, **options)
    with pytest.raises(ValueError, match="lease_time"):
        await queue.claim_item(0)
    with pytest.raises(ValueError, match="state"):
        await queue.items("waiting")
    assert await queue.number_of_items() == 0


async def test_every_state_shows_but_failed_items_are_not_counted(queue, fail_all):
    await queue.create_item("failed")
    await fail_all()
    await queue.create_item("running")
    await queue.claim_item()
    await queue.create_item("blocked", after=[await queue.create_item("ready")])
    await queue.create_item("delayed", delay=60)
    states = ["failed", "running", "ready", "blocked", "delayed"]
    items = await queue.items()
    assert [item.state for item in items] == [item.data for item in items] == states
    for item in items:
        assert await queue.items(item.state) == [item] == [await queue.get_item(item.id)]
    assert await queue.number_of_items() == 4
    assert await claim_all(queue) == ["ready"]


async def test_items_come_in_pages(queue):
    ids = await queue.create_items(range(105))
    page = await queue.items()
    assert [item.id for item in page] == ids[:100]
    assert [item.id for item in await queue.items(limit=3, after=page[-1].id)] == ids[100:103]


async def test_a_released_item_keeps_its_place_and_a_delayed_one_waits(queue):
    await queue.create_items(range(4))
    first, second, third = await queue.claim_items(3)
    assert await queue.release_item(third) is await queue.release_item(first) is True
    assert await queue.delay_item(second, HOUR) is True
    assert [(i.data, i.attempt) for i in await queue.claim_items(9)] == [(0, 1), (2, 1), (3, 1)]
    assert await payloads(queue, "delayed") == [1]


async def test_a_lapsed_lease_is_claimable_unless_it_was_renewed(queue):
    await queue.create_items(["renewed", "lapsed"])
    renewed, _ = await queue.claim_items(2, lease_time=timedelta(milliseconds=50))
    assert await queue.renew_item(renewed, HOUR) is True
    await eventually(lambda: queue.items("ready"))
    assert await claim_all(queue) == ["lapsed"]


@pytest.mark.parametrize("fate", ["deleted", "claimed again"])
async def test_a_stale_item_changes_nothing(queue, fate):
    await queue.create_item(1)
    stale = await queue.claim_item(0.001)
    fresh = await eventually(queue.claim_item)
    if fate == "deleted":
        await queue.delete_item(fresh)
    before = await queue.items()
    for method, *args in HANDLES:
        assert await getattr(queue, method)(stale, *args) is False
    assert await queue.items() == before


async def test_concurrent_claims_never_share_an_item(queue):
    await queue.create_items(range(200))
    batches = await asyncio.gather(*(queue.claim_items(25) for _ in range(8)))
    assert sorted(item.data for batch in batches for item in batch) == list(range(200))


async def test_concurrent_single_claims_take_each_item_once_with_their_own_lease(queue):
    await queue.create_items(range(30))
    claimed = await asyncio.gather(*(queue.claim_item(60) for _ in range(40)))
    assert sorted(item.data for item in claimed if item) == list(range(30))

    await queue.create_items(range(2))
    await asyncio.gather(queue.claim_item(0.05), queue.claim_item(600))
    assert await eventually(queue.claim_item)
    assert await queue.claim_item() is None


@pytest.mark.parametrize("handle", HANDLES, ids=lambda handle: handle[0])
async def test_concurrent_changes_each_get_their_own_answer(queue, handle):
    await queue.create_items(range(20))
    stale = await queue.claim_items(20)
    await queue.release_items()
    fresh = await queue.claim_items(20)
    method, *args = handle
    mixed = [item for pair in zip(stale, fresh, strict=True) for item in pair][:-1]
    answers = await asyncio.gather(*(getattr(queue, method)(item, *args) for item in mixed))

    assert answers == [False, True] * 19 + [False]
    states = {"delete_item": [], "release_item": ["ready"], "delay_item": ["delayed"]}
    expected = states.get(method, ["running"]) * 19 + ["running"]
    assert [item.state for item in await queue.items()] == expected


async def test_of_concurrent_deletes_of_one_item_one_succeeds(queue):
    await queue.create_item(1)
    item = await queue.claim_item()
    assert sum(await asyncio.gather(*(queue.delete_item(item) for _ in range(5)))) == 1


async def test_a_delete_waits_for_a_lock_without_holding_others_up(queue, app, conn, postgres):
    await queue.create_items(range(3), unique_key=str)
    locked, *others = await queue.items()
    async with conn.transaction():
        await app.queue("q").create_item(0, unique_key="0", connection=conn)
        waiting = asyncio.ensure_future(queue.delete_item(locked))
        assert await queue.delete_item(others[0])
        await eventually(lambda: waiting_for_locks(postgres))
        assert await queue.delete_item(others[1])
        assert not waiting.done()
    assert await waiting
    assert await queue.number_of_items() == 0


async def test_concurrent_creates_each_get_their_own_id(queue):
    ids = await asyncio.gather(*(queue.create_item(n, priority=n % 2) for n in range(50)))
    stored = {item.id: (item.data, item.priority) for item in await queue.items()}
    assert stored == {id: (n, n % 2) for n, id in enumerate(ids)}


async def test_a_queue_never_touches_another_queues_item(app, wrap, queue):
    other = wrap(app.queue("Q"))
    id = await queue.create_item(1)
    assert (await other.claim_item(), await other.get_item(id)) == (None, None)
    item = await queue.claim_item()
    for method, *args in HANDLES:
        assert await getattr(other, method)(item, *args) is False
    await other.delete_queue()
    assert await payloads(queue, "running") == [1]


async def test_creating_and_deleting_a_queue_can_be_repeated(queue, fail_all):
    await queue.create_item("failed")
    await fail_all()
    await queue.create_items(["running", "ready"])
    await queue.create_item("delayed", delay=60)
    item = await queue.claim_item()
    for _ in range(2):
        await queue.create_queue()
    assert len(await queue.items()) == 4
    for _ in range(2):
        await queue.delete_queue()
    assert await queue.items() == []
    assert await queue.release_item(item) is False
    await queue.create_item("new")
    assert await claim_all(queue) == ["new"]


async def test_failed_items_go_back_when_retried(queue, fail_all):
    ids = await queue.create_items(range(3))
    await fail_all()
    waiting = await queue.create_item(3)
    assert await queue.retry_failed([]) == 0
    assert await queue.retry_failed([ids[1], waiting, waiting + 1]) == 1
    assert await payloads(queue, "failed") == [0, 2]
    assert await queue.retry_failed() == 2
    assert await queue.retry_failed() == 0
    items = await queue.claim_items(9)
    assert sorted((i.id, i.attempt) for i in items) == [(id, 1) for id in [*ids, waiting]]


async def test_a_failed_item_can_be_deleted(queue, fail_all):
    await queue.create_item(1)
    await fail_all()
    [item] = await queue.items("failed")
    assert await queue.delete_item(item) is True
    assert await queue.items() == []


async def test_a_typed_queue_checks_and_rebuilds_its_payloads(app, wrap):
    queue = wrap(app.queue("q", Point))
    id = await queue.create_item(Point(1, 2))
    with pytest.raises(PayloadError):
        await queue.create_item("a point")
    assert (await queue.get_item(id)).data == Point(1, 2)
    assert await payloads(app.queue("q")) == [{"x": 1, "y": 2}]
    assert await claim_all(queue) == [Point(1, 2)]


@pytest.mark.parametrize("name", ["a b", "Ünï/码", "'; drop table items; --", "%", "n" * 500])
async def test_any_name_works(app, name):
    await app.queue(name).create_item(1)
    assert (await app.queue(name).claim_item()).queue == name
