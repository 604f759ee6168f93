"""`cron` and `run`: what they take, when they end, and what they report."""

import asyncio
from collections.abc import Mapping

import pytest

from aioqueue import DelayedRequeue, FailItem, Requeue, SuspendQueue, UnknownQueue, current_item
from tests.support import eventually
from tests.support.items import claim_all, payloads
from tests.support.workers import collect, outcome


@pytest.fixture(params=["cron", "run"])
def drain(request, app):
    async def drain():
        return (await (app.cron() if request.param == "cron" else app.run("q")))["q"]

    return drain


async def test_each_way_to_run_opens_the_app(make_app):
    app = make_app()
    seen = collect(app)
    create = app.queue("q").sync.create_item
    create(1)
    await app.cron()
    create(2)
    await app.run("q")
    create(3)
    async with app.working():
        await eventually(lambda: seen == [1, 2, 3])


async def test_cron_takes_the_cron_queues_or_those_named(app):
    for name, cron_time in ("a", 15), ("b", 15), ("manual", None):
        collect(app, name, cron_time=cron_time)
        await app.queue(name).create_item(1)
    await app.queue("no worker").create_item(1)
    assert dict(await app.cron([])) == {}
    assert {name: each.done for name, each in (await app.cron(["a"])).items()} == {"a": 1}
    report = await app.cron()
    assert isinstance(report, Mapping)
    assert {name: each.done for name, each in report.items()} == {"a": 0, "b": 1}
    assert (await app.run("manual"))["manual"].done == 1
    assert await claim_all(app.queue("no worker")) == [1]


async def test_an_unknown_queue_is_an_error_that_lists_the_known(app):
    collect(app, "mail")
    for start in app.cron(["mial"]), app.run("mial"), app.working(["mial"]).__aenter__():
        with pytest.raises(UnknownQueue, match=r"'mial'.*'mail'"):
            await start


async def test_queues_are_drained_side_by_side(app):
    meeting = asyncio.Barrier(3)
    for name in "abc":
        app.worker(name)(lambda data: meeting.wait())
        await app.queue(name).create_item(1)
    assert [outcome(each) for each in (await app.cron()).values()] == [("empty", {"done": 1})] * 3


@pytest.mark.parametrize("concurrency", [1, 10])
async def test_items_start_by_priority_then_oldest_first(app, drain, concurrency):
    seen = collect(app, concurrency=concurrency)
    await app.queue("q").create_items(range(1000, 1500), priority=-1)
    await app.queue("q").create_items(range(500, 1000))
    await app.queue("q").create_items(range(500), priority=4)
    assert outcome(await drain()) == ("empty", {"done": 1500})
    assert seen == list(range(1500))
    assert await app.queue("q").items() == []


async def test_concurrency_is_reached_and_never_passed(app, drain):
    running, counts, meeting = set(), [], asyncio.Barrier(7)

    @app.worker("q", concurrency=7)
    async def work(data):
        running.add(data)
        counts.append(len(running))
        await meeting.wait()
        running.remove(data)

    await app.queue("q").create_items(range(70))
    assert (await drain()).done == 70
    assert max(counts) == 7


async def test_the_report_counts_each_outcome(app, drain):
    steps = [None, Requeue, ValueError, FailItem, None, DelayedRequeue, FailItem, SuspendQueue]

    @app.worker("q", concurrency=1)
    async def work(n):
        await asyncio.sleep(0.01)
        if steps[n]:
            raise steps[n]

    await app.queue("q").create_items(range(len(steps)))
    report = await drain()
    counts = {"done": 2, "retried": 1, "failed": 2, "requeued": 2, "released": 1}
    assert outcome(report) == ("suspended", counts)
    assert report.seconds > 0.07


async def test_a_run_does_not_wait_for_delayed_or_held_items(app, drain):
    collect(app, cron_time=3600)
    await app.queue("q").create_item("held")
    await app.queue("q").claim_item(3600)
    await app.queue("q").create_item("later", delay=600)
    report = await drain()
    assert (outcome(report), report.error) == (("empty", {}), None)


@pytest.mark.parametrize("error", [ValueError, DelayedRequeue])
async def test_a_run_never_retakes_what_it_failed_or_delayed(app, drain, error):
    seen = []

    @app.worker("q", retry_delay=0)
    async def work(data):
        seen.append(data)
        if data == "bad":
            raise error
        await asyncio.sleep(0.1)

    await app.queue("q").create_items(["bad", "slow"])
    assert (await drain()).ended == "empty"
    assert seen == ["bad", "slow"]
    await drain()
    assert seen == ["bad", "slow", "bad"]


async def test_empty_means_that_follow_ups_have_run_in_every_queue(app):
    @app.worker("ping")
    @app.worker("pong")
    async def play(n):
        if n:
            await app.queue("ping" if current_item().queue == "pong" else "pong").create_item(n - 1)

    await app.queue("ping").create_item(9)
    assert [outcome(each) for each in (await app.cron()).values()] == [("empty", {"done": 5})] * 2


async def test_overlapping_runs_do_each_item_once(app, make_app):
    other = make_app()
    here, there = collect(app), collect(other)
    await app.queue("q").create_items(range(3000))
    reports = await asyncio.gather(app.cron(), app.cron(), app.run("q"), other.cron())
    assert sorted(here + there) == list(range(3000))
    assert sum(report["q"].done for report in reports) == 3000


@pytest.mark.parametrize(
    ("limit", "expected"),
    [
        (0, ("limit", {})),
        (3, ("limit", {"done": 2, "retried": 1})),
        (21, ("empty", {"done": 10, "retried": 10})),
    ],
)
async def test_items_limit_counts_starts(app, limit, expected):
    app.worker("q", retry_delay=60)(lambda n: 1 / (1 - n % 2))
    await app.queue("q").create_items(range(20))
    assert outcome((await app.run("q", items_limit=limit))["q"]) == expected
    assert await claim_all(app.queue("q")) == list(range(limit, 20))


async def test_a_paused_queue_ends_as_paused(app, drain):
    collect(app)
    await app.queue("q").create_item(1)
    await app.queue("q").pause()
    assert outcome(await drain()) == ("paused", {})


async def test_a_stopped_run_finishes_what_is_running(app):
    stop = asyncio.Event()

    @app.worker("q", concurrency=1)
    async def work(data):
        stop.set()
        await asyncio.sleep(0.05)

    await app.queue("q").create_items([1, 2])
    assert outcome((await app.cron(stop=stop))["q"]) == ("stopped", {"done": 1})
    assert await payloads(app.queue("q"), "ready") == [2]
