"""A batch worker gets many items in one call."""

import asyncio
import random
from collections import Counter
from dataclasses import dataclass
from time import monotonic

import pytest

import aioqueue
from aioqueue import BatchWorker, ConfigurationError, DelayedRequeue, FailItem, QueueWorker
from tests.support import eventually
from tests.support.items import crash, emptied
from tests.support.workers import Gauge, forever


@dataclass
class Point:
    x: int


def flat(batches):
    return sorted(data for batch in batches for data in batch)


async def test_a_backlog_arrives_typed_in_batches_of_a_hundred(fleet):
    batches = []

    class Plot(BatchWorker[Point]):
        async def process_items(self, data: list[Point]) -> None:
            batches.append([point.x for point in data])

    fleet.serve(Plot)
    await fleet.app.queue(Plot).create_items(map(Point, range(250)))
    await fleet.drain()
    assert flat(batches) == list(range(250))
    assert max(map(len, batches)) == 100
    assert len(batches) <= 4
    assert all(batch == sorted(batch) for batch in batches)


async def test_a_plain_batch_handler_sees_its_items(fleet):
    seen = []

    def handler(data):
        seen.extend(zip([item.id for item in aioqueue.current_items()], data, strict=True))

    ids = await fleet.serve(handler, batch_size=4).create_items(list("abcdef"))
    await fleet.drain()
    assert sorted(seen) == list(zip(ids, "abcdef", strict=True))


@pytest.mark.parametrize("error", [ValueError("bad"), FailItem("bad")], ids=repr)
async def test_a_bad_item_fails_alone(fleet, error):
    good, sizes = [], []

    async def handler(data):
        sizes.append(len(data))
        if 11 in data:
            raise error
        good.append(data)

    queue = fleet.serve(handler, batch_size=16, max_attempts=1)
    await queue.create_items(range(16))
    await fleet.drain()
    assert flat(good) == [number for number in range(16) if number != 11]
    assert [(item.data, item.state) for item in await queue.items()] == [(11, "failed")]
    assert len(sizes) <= 9


async def test_only_the_bad_item_uses_an_attempt(fleet):
    async def handler(data):
        if 2 in data:
            raise ValueError("bad")

    queue = fleet.serve(handler, batch_size=8, retry_delay=3600)
    await queue.create_items(range(8))
    await fleet.drain()
    assert [(item.data, item.attempt) for item in await queue.items()] == [(2, 2)]


async def test_a_payload_that_does_not_fit_fails_alone(fleet):
    batches = []

    async def handler(data: list[int]):
        batches.append(data)

    queue = fleet.serve(handler, batch_size=8, max_attempts=1)
    await fleet.app.queue("jobs", int | str).create_items([1, 2, "three", 4])
    await fleet.drain()
    assert flat(batches) == [1, 2, 4]
    assert [item.data for item in await queue.items("failed")] == ["three"]


async def test_an_item_that_hangs_its_batch_times_out_alone(fleet):
    async def handler(data):
        if 1 in data:
            await forever()

    queue = fleet.serve(handler, batch_size=4, timeout=0.3, max_attempts=1)
    await queue.create_items(range(4))
    await fleet.drain()
    assert [(item.data, item.state) for item in await queue.items()] == [(1, "failed")]


async def test_a_control_exception_steers_the_whole_batch(app):
    calls = []

    @app.worker("jobs", batch_size=8)
    async def handler(data):
        calls.append(data)
        raise DelayedRequeue(3600)

    await app.queue("jobs").create_items(range(4))
    assert (await app.cron())["jobs"].requeued == 4
    assert calls == [[0, 1, 2, 3]]


async def test_a_stop_between_halves_loses_and_charges_nothing(app):
    stop = asyncio.Event()

    @app.worker("jobs", batch_size=8)
    async def handler(data):
        stop.set()
        await asyncio.sleep(0.05)
        raise ValueError

    await app.queue("jobs").create_items(range(8))
    await app.cron(stop=stop)
    assert [(item.state, item.attempt) for item in await app.queue("jobs").items()] == [
        ("ready", 1)
    ] * 8


@pytest.mark.parametrize(
    "limit", [{}, {"global_concurrency": 1}, {"rate_limit": (1000, 1)}], ids=str
)
async def test_batch_wait_gathers_items_until_the_batch_is_full(app, limit):
    batches = []

    @app.worker("jobs", batch_size=3, batch_wait=600, **limit)
    async def handler(data):
        batches.append(data)

    queue = app.queue("jobs")
    async with app.working():
        for number in range(3):
            await queue.create_item(number)
            await asyncio.sleep(0.1)  # time enough for a batch that would not wait
        await eventually(lambda: batches, timeout=10)
    assert batches == [[0, 1, 2]]


async def test_filling_batches_stay_within_global_concurrency(fleet):
    gauge, batches, chance = Gauge(), [], random.Random(2)

    async def handler(data):
        batches.append(data)
        with gauge.inside():
            await asyncio.sleep(0.02)

    queue = fleet.serve(handler, batch_size=4, batch_wait=0.02, global_concurrency=1)
    async with fleet.running():
        for first in range(0, 120, 3):
            await queue.create_items(range(first, first + 3))
            await asyncio.sleep(chance.random() / 25)
        await emptied(queue)
    assert (gauge.peak[None], flat(batches)) == (1, list(range(120)))


async def test_batch_wait_ends_even_past_the_lease(app):
    starts = []

    @app.worker("jobs", batch_wait=2.5, lease_time=2)
    async def handler(data):
        starts.append(monotonic())

    async with app.working():
        began = monotonic()
        await app.queue("jobs").create_item(1)
        await emptied(app.queue("jobs"))
    assert len(starts) == 1
    assert starts[0] - began >= 2.5


async def test_cron_does_not_wait_for_a_batch_to_fill(app):
    @app.worker("jobs", batch_wait=600)
    async def handler(data): ...

    await app.queue("jobs").create_items(range(3))
    report = (await app.cron())["jobs"]
    assert (report.done, report.ended) == (3, "empty")


async def test_items_limit_counts_items(app):
    @app.worker("jobs", batch_size=4)
    async def handler(data): ...

    await app.queue("jobs").create_items(range(20))
    report = (await app.run("jobs", items_limit=6))["jobs"]
    assert (report.done, report.ended) == (6, "limit")


@pytest.mark.parametrize(
    ("options", "most"), [({"concurrency": 2}, 4), ({"global_concurrency": 3}, 3)], ids=str
)
async def test_concurrency_counts_batches(fleet, options, most):
    gauge, gate, batches = Gauge(), asyncio.Event(), []

    async def handler(data):
        batches.append(data)
        with gauge.inside():
            await gate.wait()
            await asyncio.sleep(0.002)

    queue = fleet.serve(handler, batch_size=5, **options)
    await queue.create_items(range(200))
    async with fleet.running():
        await eventually(lambda: gauge.now[None] == most)
        assert [len(batch) for batch in batches] == [5] * most
        gate.set()
        await emptied(queue)
    assert (gauge.peak[None], flat(batches)) == (most, list(range(200)))


async def test_global_concurrency_holds_after_crashes(fleet):
    gauge = Gauge()

    async def handler(data):
        with gauge.inside():
            await asyncio.sleep(0.1)

    queue = fleet.serve(handler, batch_size=5, global_concurrency=1)
    await queue.create_items(range(5))
    await crash(queue, 2)
    await crash(queue, 2)
    await fleet.finish(queue)
    assert gauge.peak[None] == 1


@pytest.mark.parametrize("bad", [None, 7], ids=["whole", "halves"])
async def test_a_rate_limit_counts_items(fleet, bad):
    calls = []

    async def handler(data):
        calls.append((monotonic(), len(data)))
        if bad in data:
            raise FailItem("bad")

    queue = fleet.serve(handler, batch_size=10, rate_limit=(50, 1))
    await queue.create_items(range(30))
    began = monotonic()
    await fleet.drain()
    assert await queue.number_of_items() == 0
    started = 0
    for at, size in calls:
        assert at - began >= started / 50 - 0.005
        started += size


async def test_a_batch_is_never_larger_than_the_rate_allows(app):
    @app.worker("jobs", batch_size=100, rate_limit=(5, 3600))
    async def handler(data): ...

    await app.queue("jobs").create_items(range(20))
    assert (await app.cron())["jobs"].done == 5


async def test_a_batch_holds_one_item_of_each_key(fleet):
    queue, batches = fleet.record(batch_size=10)
    await queue.create_items(range(20), key=lambda number: number % 4)
    await fleet.drain()
    assert all(max(Counter(n % 4 for n in batch).values()) == 1 for batch in batches)
    for key in range(4):
        assert [n for batch in batches for n in batch if n % 4 == key] == list(range(key, 20, 4))


def test_batch_options_need_a_batch_worker(make_app):
    class Single(QueueWorker[int]):
        async def process_item(self, data: int) -> None: ...

    for option in ("batch_size", "batch_wait"):
        with pytest.raises(ConfigurationError, match=option):
            make_app().worker("jobs", **{option: 5})(Single)
