"""Large counters, large ids, and clocks that are wrong."""

from datetime import UTC, datetime, timedelta

import pytest
import time_machine

from tests.faults.rig import register, running
from tests.support import eventually
from tests.support.items import emptied
from tests.support.workers import Gate


async def fail(data):
    raise ValueError


async def seconds_until_due(conn, queue):
    [item] = await queue.items()
    return (item.run_at - await conn.fetchval("select now()")).total_seconds()


async def test_the_backoff_of_a_late_attempt_is_capped(app, conn, schema):
    register(app, "async", fail, max_attempts=None)
    await app.queue("q").create_item(1)
    await conn.execute(f"update {schema}.items set attempt = 2000, error = 'old'")
    await app.cron()

    assert 6 * 3600 - 60 < await seconds_until_due(conn, app.queue("q")) <= 6 * 3600
    assert (await app.queue("q").items())[0].attempt == 2001


@pytest.mark.parametrize(
    "result", [KeyError(), SystemExit(), None, -1, float("nan"), float("inf")], ids=repr
)
async def test_a_broken_backoff_function_gives_way_to_the_default(app, conn, schema, result):
    def retry_delay(attempt, error):
        if isinstance(result, BaseException):
            raise result
        return result

    register(app, "async", fail, retry_delay=retry_delay)
    await app.queue("q").create_item(1)
    await conn.execute(f"update {schema}.items set attempt = 11, error = 'old'")

    assert (await app.cron())["q"].retried == 1
    assert 1024 - 60 < await seconds_until_due(conn, app.queue("q")) <= 1024 * 1.1


async def test_a_naive_run_at_is_refused(app):
    with pytest.raises(ValueError, match="naive"):
        await app.queue("q").create_item(1, run_at=datetime(2030, 1, 1))
    assert await app.queue("q").items() == []


async def test_a_run_at_in_the_distant_past_is_due(app):
    gate = Gate(open=True)
    register(app, "async", gate)
    async with app.working():
        for n, year in enumerate([2000, 1969, 1000, 100, 2]):
            await app.queue("q").create_item(n, run_at=datetime(year, 6, 1, 0, 0, 0, 5 + n, UTC))
            await eventually(lambda: n in gate.started, timeout=15)  # noqa: B023


@pytest.mark.parametrize("minutes", [-10, 10])
async def test_a_worker_clock_that_is_off_has_no_effect(app, conn, mode, minutes):
    queue, started = app.queue("q"), []

    async def act(data):
        started.append(data)
        assert await queue.claim_item() is None
        raise ValueError

    register(app, "async", act, retry_delay=300)
    with time_machine.travel(datetime.now(UTC) + timedelta(minutes=minutes)):
        await queue.create_item("held")
        await queue.claim_item(lease_time=300)
        await queue.create_item("later", delay=300)
        await queue.create_item("now")
        async with running(app, mode) as report:
            await eventually(lambda: report["q"].retried)

    assert started == ["now"]
    held, *delayed = await queue.items()
    now = await conn.fetchval("select now()")
    assert held.state == "running"
    assert [240 < (item.run_at - now).total_seconds() <= 330 for item in delayed] == [True, True]
    assert delayed[1].error.startswith("ValueError")


@pytest.mark.parametrize("first", [2**31 - 2, 2**53 + 1])
async def test_large_ids_work_everywhere(app, conn, schema, kind, first):
    failures = ["flaky"]

    async def act(data):
        if data in failures:
            raise ValueError

    register(app, kind, act, max_attempts=1, keep_done=600)
    await conn.execute(f"select setval('{schema}.item_ids', {first}, false)")
    queue = app.queue("q")
    ids = await queue.create_items(["by hand", "a", "b", "flaky"])
    ids += await queue.create_items(["c", "d"], key="k", unique_key=str, after=ids[-1])
    assert await queue.delete_item(await queue.claim_item())
    await app.cron()
    failures.clear()
    assert await queue.retry_failed([ids[3]]) == 1
    async with app.working():
        await emptied(queue)

    assert ids == list(range(first, first + 6))
    assert [item.id for item in await queue.items("done", after=ids[0])] == ids[1:]
