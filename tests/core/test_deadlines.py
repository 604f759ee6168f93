"""`cron_time`, `time_limit` and `grace`."""

import asyncio
import math
import time

import pytest

from tests.support.items import claim_all
from tests.support.workers import collect, forever, outcome


async def first_to_start(run):
    """Repeat a short run until it has had the time to start something, however busy the machine."""
    while outcome(report := (await run())["q"]) == ("deadline", {}):
        pass
    return report


@pytest.mark.parametrize(
    ("options", "limit"),
    [
        ({"cron_time": 0.3, "grace": 60}, None),
        ({"cron_time": 0.3, "grace": math.inf}, None),
        ({"cron_time": 60}, 0.3),
    ],
)
async def test_running_items_finish_in_the_grace_but_none_starts(app, options, limit):
    @app.worker("q", concurrency=2, **options)
    async def work(data):
        await asyncio.sleep(0.35)

    await app.queue("q").create_items(range(5))
    report = await first_to_start(lambda: app.run("q", time_limit=limit) if limit else app.cron())
    assert outcome(report) == ("deadline", {"done": 2})
    assert await claim_all(app.queue("q")) == [2, 3, 4]


@pytest.mark.parametrize(("cron_time", "limit"), [(0.4, None), (0.01, 0.4), (None, 0.4)])
async def test_the_grace_is_as_long_as_the_budget_by_default(app, cron_time, limit):
    @app.worker("q", cron_time=cron_time)
    async def work(data):
        await forever()

    await app.queue("q").create_item(1)
    report = await first_to_start(lambda: app.run("q", time_limit=limit) if limit else app.cron())
    assert outcome(report) == ("deadline", {"released": 1})
    assert 0.79 < report.seconds < 10


async def test_no_item_starts_late_even_if_handlers_never_yield(app):
    @app.worker("q", cron_time=0.3, grace=60)
    async def work(data):
        time.sleep(0.35)

    await app.queue("q").create_items(range(20))
    assert outcome(await first_to_start(app.cron)) == ("deadline", {"done": 1})
    assert await claim_all(app.queue("q")) == list(range(1, 20))


async def test_each_queue_has_its_own_deadline(app):
    collect(app, "none", cron_time=0)

    @app.worker("short", cron_time=0.1, grace=0)
    @app.worker("long", cron_time=60, concurrency=1)
    async def work(data):
        await asyncio.sleep(0.2)

    for name in "none", "short", "long":
        await app.queue(name).create_items([1, 2])
    report = await app.cron()
    assert [(report[name].ended, report[name].done) for name in ("none", "short", "long")] == [
        ("deadline", 0),
        ("deadline", 0),
        ("empty", 2),
    ]


async def test_run_has_no_deadline_of_its_own(app):
    collect(app, cron_time=0)
    await app.queue("q").create_item(1)
    assert outcome((await app.run("q"))["q"]) == ("empty", {"done": 1})


async def test_an_item_that_is_cut_off_keeps_its_place_until_the_third_time(app):
    cleaned = []

    @app.worker("q", cron_time=0.2, grace=0, concurrency=1, max_attempts=1)
    async def work(data):
        try:
            await forever()
        finally:
            await asyncio.sleep(0.01)
            cleaned.append(data)

    queue = app.queue("q")
    id, _ = await queue.create_items(["slow", "behind"])
    for count, state in ("released", "ready"), ("released", "ready"), ("failed", "failed"):
        assert outcome(await first_to_start(app.cron)) == ("deadline", {count: 1})
        item = await queue.get_item(id)
        assert (item.state, item.attempt) == (state, 1)
    assert cleaned == ["slow"] * 3
    assert all(word in item.error for word in ("cron_time", "grace", "work"))
