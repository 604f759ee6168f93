"""`setup` and `teardown`."""

import asyncio

import pytest

from aioqueue import QueueWorker, SuspendQueue
from tests.support import eventually
from tests.support.workers import collect, forever, outcome


def traced(app, errors=None, **options):
    """Register a worker that lists its steps, and raises once at each step in `errors`."""
    steps, errors = [], dict(errors or {})

    def step(name):
        steps.append(name)
        if name in errors:
            raise errors.pop(name)

    @app.worker("q", concurrency=1, **options)
    class Worker(QueueWorker[int]):
        def __init__(self):
            step("init")

        async def setup(self):
            step("setup")

        async def process_item(self, data):
            step(data)
            if data < 0:
                await forever()

        def teardown(self):
            step("teardown")

    return steps


async def test_they_run_around_a_runs_items_but_never_for_an_empty_queue(app):
    steps = traced(app, {2: ValueError()})
    await app.queue("q").create_item(0, delay=60)
    await app.cron()
    async with app.working():
        await asyncio.sleep(0.1)
    assert steps == []
    await app.queue("q").create_items([1, 2, 3])
    await app.cron()
    assert steps == ["init", "setup", 1, 2, 3, "teardown"]


@pytest.mark.parametrize("step", [1, "setup"])
async def test_they_run_again_around_a_suspension(app, step):
    steps = traced(app, {step: SuspendQueue(delay=0.01)})
    await app.queue("q").create_items([1, 2])
    assert (await app.cron())["q"].done == 2
    first = ["setup", 1, "teardown"] if step == 1 else ["setup"]
    assert [each for each in steps if each != "init"] == [*first, "setup", 1, 2, "teardown"]


async def test_one_instance_serves_the_whole_run_across_a_suspension(app):
    steps = traced(app, {1: SuspendQueue(delay=0.01)})
    await app.queue("q").create_item(1)
    assert (await app.cron())["q"].done == 1
    assert steps.count("init") == 1


@pytest.mark.parametrize("step", ["init", "setup"])
@pytest.mark.parametrize("error", [OSError, SystemExit, asyncio.CancelledError])
async def test_a_failed_start_charges_no_item_and_spares_other_queues(app, step, error):
    steps = traced(app, {step: error("no login")}, max_attempts=1)
    collect(app, "other")
    for name in "q", "other":
        await app.queue(name).create_item(1)
    report = await app.cron()
    assert outcome(report["q"]) == ("error", {})
    assert "no login" in report["q"].error
    assert steps[-1] == step
    assert outcome(report["other"]) == ("empty", {"done": 1})
    [item] = await app.queue("q").items()
    assert (item.state, item.attempt, item.error) == ("ready", 1, None)


async def test_working_tries_a_failed_start_again(app):
    steps = traced(app, {"setup": OSError()})
    await app.queue("q").create_item(1)
    async with app.working() as report:
        await eventually(lambda: report["q"].done)
        assert "teardown" not in steps
    assert steps[-3:] == ["setup", 1, "teardown"]
    assert (outcome(report["q"]), report["q"].error) == (("stopped", {"done": 1}), None)


async def test_a_failed_teardown_is_reported_and_undoes_nothing(app):
    traced(app, {"teardown": OSError("no logout")})
    await app.queue("q").create_item(1)
    report = (await app.cron())["q"]
    assert (report.done, report.error) == (1, "OSError: no logout")
    assert await app.queue("q").items() == []


async def test_teardown_runs_when_the_run_is_cancelled(app):
    steps = traced(app)
    await app.queue("q").create_item(-1)
    cron = asyncio.create_task(app.cron())
    await eventually(lambda: -1 in steps)
    cron.cancel()
    with pytest.raises(asyncio.CancelledError):
        await cron
    assert steps[-1] == "teardown"


async def test_a_setup_that_hangs_does_not_outlast_the_budget(app):
    @app.worker("q", cron_time=0.2)
    class Worker(QueueWorker[int]):
        async def setup(self):
            await forever()

        async def process_item(self, data): ...

    await app.queue("q").create_item(1)
    assert outcome((await app.cron())["q"]) == ("deadline", {})
