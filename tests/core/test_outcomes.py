"""What becomes of an item, for each thing that `process_item` can do."""

import asyncio
import contextvars
import time
from datetime import UTC, datetime, timedelta

import pytest

from aioqueue import DelayedRequeue, FailItem, Requeue, SuspendQueue, current_item
from tests.support import eventually
from tests.support.items import claim_all, payloads
from tests.support.workers import Point, collect, forever, outcome


def raising(app, *errors, plain=False, **options):
    """Register a worker that raises each of `errors` in turn, then succeeds. Lists its payloads."""
    seen, errors = [], list(errors)

    def work(data):
        seen.append(data)
        if errors:
            raise errors.pop(0)

    async def work_async(data):
        work(data)

    app.worker("q", **{"concurrency": 1} | options)(work if plain else work_async)
    return seen


async def assert_waits(app, least, most):
    """Run the only item, and check how long it then has to wait."""
    await app.queue("q").release_items()
    before = datetime.now(UTC)
    await app.cron()
    after = datetime.now(UTC)
    [item] = await app.queue("q").items()
    assert before + timedelta(seconds=least) <= item.run_at <= after + timedelta(seconds=most)


@pytest.mark.parametrize("plain", [False, True], ids=["async", "plain"])
@pytest.mark.parametrize(
    ("error", "ended", "count", "state", "attempt", "text"),
    [
        (ValueError("no"), "empty", "retried", "delayed", 2, "ValueError: no"),
        (TimeoutError(), "empty", "retried", "delayed", 2, "TimeoutError"),
        (asyncio.CancelledError(), "empty", "retried", "delayed", 2, "CancelledError"),
        (SystemExit(3), "empty", "retried", "delayed", 2, "SystemExit: 3"),
        (StopIteration(), "empty", "retried", "delayed", 2, "StopIteration"),
        (DelayedRequeue(60), "empty", "requeued", "delayed", 1, None),
        (DelayedRequeue(), "empty", "requeued", "ready", 1, None),
        (SuspendQueue("down"), "suspended", "released", "ready", 1, None),
        (SuspendQueue(delay=60), "suspended", "released", "ready", 1, None),
        (FailItem("no such store"), "empty", "failed", "failed", 1, "no such store"),
    ],
    ids=lambda value: repr(value) if isinstance(value, BaseException) else "",
)
async def test_raising(app, plain, error, ended, count, state, attempt, text):
    raising(app, error, plain=plain, retry_delay=60)
    id = await app.queue("q").create_item("data")
    assert outcome((await app.cron())["q"]) == (ended, {count: 1})
    item = await app.queue("q").get_item(id)
    assert (item.data, item.state, item.attempt) == ("data", state, attempt)
    assert text in item.error if text else item.error is None


async def test_a_timeout_is_a_failure(app):
    app.worker("q", timeout=0.05)(lambda data: forever())
    await app.queue("q").create_item(1)
    assert outcome((await app.cron())["q"]) == ("empty", {"retried": 1})
    [item] = await app.queue("q").items()
    assert (item.attempt, item.error.splitlines()[0]) == (2, "TimeoutError: timed out after 0.05 s")


async def test_a_payload_that_does_not_fit_is_a_failure(app):
    await app.queue("q").create_items([{"x": "one"}, {"x": 1}])

    @app.worker("q")
    async def work(data: Point): ...

    assert outcome((await app.cron())["q"]) == ("empty", {"done": 1, "retried": 1})
    [item] = await app.queue(work).items()
    assert (item.data, item.attempt) == ({"x": "one"}, 2)
    assert "$.x" in item.error


@pytest.mark.parametrize(("most", "last"), [(3, "failed"), (None, "retried")])
async def test_attempts_run_out(app, most, last):
    seen = []

    @app.worker("q", max_attempts=most, retry_delay=0)
    async def work(data):
        item = current_item()
        seen.append((item.attempt, item.error and item.error.splitlines()[0]))
        raise ValueError(item.attempt)

    await app.queue("q").create_item(1)
    runs = most or 26
    counts = [outcome((await app.cron())["q"])[1] for _ in range(runs)]
    assert counts == [{"retried": 1}] * (runs - 1) + [{last: 1}]
    assert seen == [(1, None)] + [(n + 1, f"ValueError: {n}") for n in range(1, runs)]


async def test_the_backoff_doubles_up_to_six_hours(app):
    raising(app, *[ValueError()] * 4, retry_delay=4000)
    await app.queue("q").create_item(1)
    for least, most in (4000, 4400), (8000, 8800), (16000, 17600), (21600 * 0.9, 21600):
        await assert_waits(app, least, most)


async def test_the_backoff_is_jittered(app):
    raising(app, *[ValueError()] * 30, retry_delay=10_000)
    await app.queue("q").create_items(range(30))
    await app.cron()
    times = [item.run_at for item in await app.queue("q").items()]
    assert max(times) - min(times) > timedelta(seconds=200)


async def test_the_backoff_may_be_a_function(app):
    def delay(attempt, error):
        return timedelta(hours=attempt * error.args[0])

    raising(app, ValueError(1), ValueError(5), retry_delay=delay)
    await app.queue("q").create_item(1)
    for seconds in 3600, 36000:
        await assert_waits(app, seconds, seconds)


async def test_a_delayed_requeue_waits_that_long(app):
    raising(app, DelayedRequeue(timedelta(minutes=5)))
    await app.queue("q").create_item(1)
    await assert_waits(app, 300, 300)


async def test_a_requeued_item_goes_to_the_back_and_runs_again(app):
    seen = raising(app, Requeue(), max_attempts=1)
    await app.queue("q").create_items([1, 2, 3])
    assert outcome((await app.cron())["q"]) == ("empty", {"done": 3, "requeued": 1})
    assert seen == [1, 2, 3, 1]


async def test_repeated_requeues_are_paced(app):
    raising(app, *[Requeue()] * 8)
    await app.queue("q").create_item(1)
    report = (await app.cron())["q"]
    assert outcome(report) == ("empty", {"done": 1, "requeued": 8})
    assert report.seconds > 0.2


async def test_a_suspension_stops_only_this_queue_and_keeps_its_order(app):
    seen = raising(app, SuspendQueue())
    collect(app, "other")
    for name in "q", "other":
        await app.queue(name).create_items([1, 2, 3])
    assert outcome((await app.cron())["other"]) == ("empty", {"done": 3})
    assert seen == [1]
    await app.cron()
    assert seen == [1, 1, 2, 3]


async def test_items_that_are_running_outlive_a_suspension(app):
    meeting = asyncio.Barrier(2)

    @app.worker("q", concurrency=2)
    async def work(data):
        await meeting.wait()
        if data == 1:
            raise SuspendQueue
        await asyncio.sleep(0.05)

    await app.queue("q").create_items([1, 2, 3])
    assert outcome((await app.cron())["q"]) == ("suspended", {"done": 1, "released": 1})
    assert await claim_all(app.queue("q")) == [1, 3]


async def test_cron_comes_back_from_a_suspension_inside_its_budget(app):
    seen = raising(app, SuspendQueue(delay=0.3))
    await app.queue("q").create_items([1, 2])
    report = (await app.cron())["q"]
    assert (outcome(report), seen) == (("empty", {"done": 2, "released": 1}), [1, 1, 2])
    assert report.seconds >= 0.3


@pytest.mark.parametrize(
    ("error", "pause"), [(SuspendQueue(delay=0.3), 0.3), (DelayedRequeue(), 1), (OSError(), 0.3)]
)
async def test_working_comes_back_after_the_pause(app, error, pause):
    raising(app, error, retry_delay=0.3)
    await app.queue("q").create_item(1)
    began = time.monotonic()
    async with app.working() as report:
        await eventually(lambda: report["q"].done)
    assert time.monotonic() - began >= pause


async def test_working_stays_away_after_a_suspension_with_no_delay(app):
    seen = raising(app, SuspendQueue())
    await app.queue("q").create_item(1)
    async with app.working() as report:
        await eventually(lambda: report["q"].released)
        await app.queue("q").create_item(2)
        await asyncio.sleep(0.3)
        assert await payloads(app.queue("q"), "ready") == [1, 2]
    assert seen == [1]


async def test_an_item_that_loses_its_lease_is_cancelled_and_nothing_is_written(app):
    queue, started = app.queue("q"), asyncio.Event()

    @app.worker("q", max_attempts=1, concurrency=1)
    async def work(data):
        started.set()
        await forever()

    await queue.create_item(1)
    run = asyncio.create_task(app.run("q", items_limit=1))
    await started.wait()
    await queue.release_items()
    taken = await eventually(queue.claim_item)
    assert outcome((await run)["q"]) == ("limit", {})
    [item] = await queue.items()
    assert (item.state, item.attempt, item.error) == ("running", 1, None)
    assert await queue.delete_item(taken)


async def test_an_item_comes_back_after_its_process_died(app, project):
    project.write_app("app.worker('q', lease_time=1)(lambda data: os._exit(9))")
    await app.queue("q").create_item(1)
    await project.script("from tasks import *; asyncio.run(app.cron())").finish(9)
    [item] = await eventually(lambda: app.queue("q").items("ready"))
    assert item.attempt == 1
    collect(app, max_attempts=1)
    assert outcome((await app.cron())["q"]) == ("empty", {"done": 1})


async def test_each_item_has_its_own_context(app):
    variable, seen = contextvars.ContextVar("variable", default=None), []

    @app.worker("q", concurrency=3)
    async def work(data: Point):
        inherited = variable.get()
        variable.set(data)
        await asyncio.sleep(0)
        item = current_item()
        seen.append((item.id, item.queue, item.state, item.data == variable.get(), inherited))

    ids = await app.queue(work).create_items(map(Point, range(9)))
    await app.cron()
    assert sorted(seen) == [(id, "q", "running", True, None) for id in ids]
    with pytest.raises(RuntimeError, match="only inside"):
        current_item()
