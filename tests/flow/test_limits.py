"""`global_concurrency` and `rate_limit` hold across processes."""

import asyncio
from time import monotonic

import pytest

from aioqueue import ConfigurationError
from tests.support import eventually
from tests.support.items import emptied
from tests.support.workers import Gauge


def assert_paced(starts, began, spacing):
    """A loaded machine can make a start late, but nothing may make one early."""
    early = [n for n, at in enumerate(sorted(starts)) if at - began < n * spacing - 0.005]
    assert early == []


async def test_global_concurrency_is_reached_and_never_passed(fleet):
    gauge, gate = Gauge(), asyncio.Event()

    async def handler(data):
        with gauge.inside():
            await gate.wait()
            await asyncio.sleep(0.002)

    queue = fleet.serve(handler, global_concurrency=3, concurrency=2)
    await queue.create_items(range(100))
    async with fleet.running():
        await eventually(lambda: gauge.now[None] == 3)
        assert len(await queue.items("running")) == 3
        gate.set()
        await emptied(queue)
    assert gauge.peak[None] == 3


async def test_many_first_claims_at_once_do_not_overshoot(app, make_app):
    gauge = Gauge()

    async def handler(data):
        with gauge.inside():
            await asyncio.sleep(0.02)

    apps = [make_app() for _ in range(8)]
    for each in apps:
        each.worker("jobs", global_concurrency=2, cron_time=100)(handler)
    await app.queue("jobs").create_items(range(30))
    reports = await asyncio.gather(*(each.cron() for each in apps))
    assert (gauge.peak[None], sum(report["jobs"].done for report in reports)) == (2, 30)


async def test_a_slot_is_held_past_the_first_lease(fleet):
    gauge = Gauge()

    async def handler(seconds):
        with gauge.inside():
            await asyncio.sleep(seconds)

    queue = fleet.serve(handler, global_concurrency=1, lease_time=2)
    await queue.create_items([2.5, 0])
    await fleet.finish(queue)
    assert gauge.peak[None] == 1


async def test_a_crash_does_not_leak_a_slot(fleet, project):
    project.write_app("""
        @app.worker("jobs", global_concurrency=1, lease_time=1)
        async def die(data): os._exit(9)
    """)
    queue, seen = fleet.record(global_concurrency=1)
    await queue.create_items(list("ab"))
    await project.script("from tasks import *; asyncio.run(app.cron())").finish(9)
    await fleet.finish(queue)
    assert sorted(seen) == ["a", "b"]


async def test_an_item_that_waits_for_a_retry_frees_its_slot(fleet):
    seen = []

    async def handler(data):
        seen.append(1 / data)

    queue = fleet.serve(handler, global_concurrency=1, retry_delay=3600)
    await queue.create_items([0, 1])
    await fleet.drain()
    assert seen == [1]


async def test_a_queue_whose_slots_are_taken_is_not_empty(app, make_app):
    started, gate = asyncio.Event(), asyncio.Event()

    async def handler(data):
        started.set()
        await gate.wait()

    other = make_app()
    for each in (app, other):
        each.worker("jobs", global_concurrency=1, cron_time=1)(handler)
    await app.queue("jobs").create_items(list("ab"))
    async with other.working():
        await started.wait()
        report = (await app.cron())["jobs"]
        gate.set()
    assert (report.ended, report.done) == ("deadline", 0)


@pytest.mark.parametrize(("count", "period"), [(20, 1), (200, 1)])
async def test_starts_are_evenly_spaced_across_processes(fleet, count, period):
    starts = []

    async def handler(data):
        starts.append(monotonic())

    queue = fleet.serve(handler, rate_limit=(count, period), concurrency=50)
    await queue.create_items(range(count))
    began = monotonic()
    await fleet.drain()
    assert len(starts) == count
    assert_paced(starts, began, period / count)


async def test_idle_time_earns_no_burst(fleet):
    starts = []

    async def handler(data):
        starts.append(monotonic())

    queue = fleet.serve(handler, rate_limit=(20, 1))
    async with fleet.running():
        await queue.create_item(0)
        await queue.create_item(0, delay=0.5)
        await emptied(queue)
        starts.clear()
        began = monotonic()
        await queue.create_items(range(8))
        await emptied(queue)
    assert_paced(starts, began, 0.05)


async def test_a_backlog_is_taken_up_after_a_restart(fleet):
    queue, seen = fleet.record(rate_limit=(100, 1))
    for number in range(2):
        await queue.create_item(number)
        await fleet.drain()
    assert seen == [0, 1]


async def test_retries_count_as_starts(fleet):
    starts = []

    async def handler(data):
        starts.append(monotonic())
        raise ValueError

    queue = fleet.serve(handler, rate_limit=(10, 1), retry_delay=0, max_attempts=3)
    await queue.create_items(range(2))
    began = monotonic()
    await fleet.finish(queue)
    assert len(starts) == 6
    assert_paced(starts, began, 0.1)


async def test_the_limit_outlasts_a_cron_run_and_a_throttled_queue_is_not_empty(app):
    @app.worker("jobs", rate_limit=(1, 3600))
    async def handler(data): ...

    await app.queue("jobs").create_items(list("ab"))
    reports = [(await app.cron())["jobs"] for _ in range(2)]
    assert [(each.done, each.ended) for each in reports] == [(1, "deadline"), (0, "deadline")]
    assert [item.state for item in await app.queue("jobs").items()] == ["ready"]
    await app.queue("jobs").delete_items(everything=True)
    assert (await app.cron())["jobs"].ended == "empty"


async def test_a_raised_limit_applies_at_once(app, make_app):
    async def handler(data): ...

    faster = make_app()
    app.worker("jobs", rate_limit=(1, 3600))(handler)
    faster.worker("jobs", rate_limit=(100, 1))(handler)
    await app.queue("jobs").create_items(list("abc"))
    await app.cron()
    assert (await faster.cron())["jobs"].done == 2


async def test_keys_and_both_limits_together(fleet):
    gauge, starts, seen = Gauge(), [], []

    async def handler(data):
        starts.append(monotonic())
        seen.append(data)
        with gauge.inside():
            await asyncio.sleep(0.03)

    queue = fleet.serve(handler, rate_limit=(100, 1), global_concurrency=2)
    await queue.create_items(range(24), key=lambda number: number % 4)
    began = monotonic()
    await fleet.drain()
    assert gauge.peak[None] <= 2
    assert_paced(starts, began, 0.01)
    for key in range(4):
        assert [number for number in seen if number % 4 == key] == list(range(key, 24, 4))


@pytest.mark.parametrize(
    "options",
    [
        {"global_concurrency": 0},
        {"key_concurrency": 0},
        {"key_concurrency": None},
        {"rate_limit": 10},
        {"rate_limit": (0, 1)},
        {"rate_limit": (0.5, 1)},
        {"rate_limit": (1, 0)},
        {"rate_limit": (1, float("inf"))},
        {"batch_size": 0},
        {"batch_wait": -1},
        {"keep_done": -1},
    ],
    ids=str,
)
def test_a_limit_with_no_meaning_is_refused(make_app, options):
    async def handler(data): ...

    with pytest.raises(ConfigurationError, match=next(iter(options))):
        make_app().worker("jobs", **options)(handler)
