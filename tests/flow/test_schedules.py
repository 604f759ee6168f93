"""A schedule enqueues one item for each tick.

Tests move a schedule's last tick in its table, since they cannot move the server's clock.
"""

import asyncio
from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import pytest

from aioqueue import ConfigurationError, PayloadError
from tests.support import eventually

YEARLY = "0 0 1 1 *"


@pytest.fixture
def last_ticked(conn, schema):
    async def last_ticked(at):
        await conn.execute(f"update {schema}.schedules set ticked_at = $1", at)

    return last_ticked


@pytest.fixture
def next_tick(conn, schema):
    return lambda: conn.fetchval(f"select max(next_at) from {schema}.schedules")


async def test_the_first_run_only_registers_and_missed_ticks_collapse(
    fleet, last_ticked, next_tick
):
    queue, seen = fleet.record()
    for app in fleet.apps:
        app.schedule("jobs", YEARLY, {"report": "yearly"})
    async with fleet.running():
        await eventually(next_tick)
    assert (seen, await queue.items()) == ([], [])
    await last_ticked(datetime(2001, 6, 1, tzinfo=UTC))
    async with fleet.running():
        await eventually(lambda: seen)
    await asyncio.gather(*(app.cron() for app in fleet.apps))
    assert seen == [{"report": "yearly"}]


async def test_racing_processes_tick_once_however_fast_the_item_ends(app, make_app, last_ticked):
    seen = []

    async def handler(data):
        seen.append(data)

    apps = [make_app() for _ in range(6)]
    for each in apps:
        each.worker("jobs")(handler)
        each.schedule(handler, YEARLY, "tick")
    await apps[0].cron()
    for ticks in (1, 2, 3):
        await last_ticked(datetime(2001, 6, 1, tzinfo=UTC))
        await asyncio.gather(*(each.cron() for each in apps))
        assert seen == ["tick"] * ticks


async def test_four_restarting_workers_enqueue_one_item_a_tick(app, make_app):
    queue = app.queue("ticks")

    async def restart_often(lifetime):
        while await queue.number_of_items() < 4:
            worker = make_app()
            worker.schedule("ticks", "* * * * * *")
            async with worker.working():
                await asyncio.sleep(lifetime)

    async with asyncio.timeout(60):
        await asyncio.gather(*map(restart_often, (0.3, 0.5, 0.7, 1.3)))
    seconds = [int(item.created_at.timestamp()) for item in await queue.items()]
    assert len(seconds) == len(set(seconds))


async def test_a_daemon_keeps_ticking(app):
    seen = []

    @app.worker("jobs")
    async def handler(data):
        seen.append(data)

    app.schedule("jobs", "* * * * * *", "tick")
    async with app.working():
        await eventually(lambda: len(seen) >= 3)


@pytest.mark.parametrize(
    ("zone", "expression", "month", "days"),
    [
        ("Europe/Berlin", "30 2 * * *", 3, [28, 29, 30]),
        ("Europe/Berlin", "30 2 * * *", 10, [24, 25, 26]),
        ("America/New_York", "30 2 * * *", 3, [7, 8, 9]),
        ("America/New_York", "30 1 * * *", 11, [1, 2, 3]),
    ],
)
async def test_a_fixed_time_runs_once_on_clock_change_days(
    app, last_ticked, next_tick, zone, expression, month, days
):
    app.schedule("jobs", expression, timezone=zone)
    await app.cron()
    at, ticks = datetime(2099, month, days[0], tzinfo=ZoneInfo(zone)), []
    for _ in days:
        await last_ticked(at)
        await app.cron()
        at = await next_tick()
        ticks.append(at.astimezone(ZoneInfo(zone)))
    assert [tick.day for tick in ticks] == days
    assert f"{ticks[0].minute} {ticks[0].hour} * * *" == expression
    assert ticks[0].utcoffset() != ticks[-1].utcoffset()


async def test_a_late_tick_in_the_repeated_hour_is_not_followed_by_another(
    app, last_ticked, next_tick
):
    app.schedule("jobs", "30 2 * * *", timezone="Europe/Berlin")
    await app.cron()
    await last_ticked(datetime(2099, 10, 25, 1, 10, tzinfo=UTC))  # the second 02:10
    await app.cron()
    assert await next_tick() == datetime(2099, 10, 26, 1, 30, tzinfo=UTC)


async def test_schedules_that_differ_only_in_data_both_tick(app, last_ticked):
    for data in "ab":
        app.schedule("jobs", YEARLY, data)
    await app.cron()
    await last_ticked(datetime(2001, 6, 1, tzinfo=UTC))
    await app.cron()
    assert sorted(item.data for item in await app.queue("jobs").items()) == ["a", "b"]


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        ({"expression": "every day"}, "every day"),
        ({"expression": "61 * * * *"}, "61"),
        ({"expression": "0 0 30 2 *"}, "30 2"),
        ({"expression": YEARLY, "timezone": "Mars/Olympus"}, "Mars/Olympus"),
        ({"expression": YEARLY, "name": "taken"}, "taken"),
    ],
)
def test_a_bad_schedule_is_refused_at_once(make_app, arguments, named):
    app = make_app()
    app.schedule("jobs", YEARLY, name="taken")
    with pytest.raises(ConfigurationError, match=named):
        app.schedule("jobs", **arguments)


def test_the_data_must_fit_the_worker(make_app):
    app = make_app()

    @app.worker("jobs")
    async def handler(data: int): ...

    with pytest.raises(PayloadError, match="schedule of 'jobs' needs other data="):
        app.schedule(handler, YEARLY, "text")
