"""`health()`: what is a problem, and what is not."""

import asyncio
import json
import time
from datetime import timedelta

import pytest

from aioqueue import DatabaseUnavailable, FailItem
from tests.support import eventually

AN_HOUR_EARLIER = (
    "update aioqueue.items set run_at = run_at - interval '1h', created_at = now() - interval '1h'"
)


def add_worker(app, name="mail", **options):
    @app.worker(name, **options)
    async def work(data: str) -> None:
        if data.startswith("fail"):
            raise FailItem(data)
        if data == "retry":
            raise OSError("try again")

    return app.queue(name)


def counts(queue):
    return queue.ready, queue.delayed, queue.running, queue.blocked, queue.failed


async def record_cron(sql, minutes_ago, queue="mail"):
    await sql(
        "insert into aioqueue.runs (id, pid, started_at, seen_at, ended, kind, host, queues) "
        "select nextval('aioqueue.item_ids'), 1, at, at, true, 'cron', 'web', $2 "
        "from unnest($1::float8[]) m, lateral (select now() - m * interval '1 minute') t (at)",
        minutes_ago,
        json.dumps({queue: {"report": {}}}),
    )


@pytest.fixture
def sql(conn, schema):
    return lambda text, *args: conn.execute(text.replace("aioqueue.", f"{schema}."), *args)


async def test_a_fresh_install_is_healthy_and_stays_unmigrated(make_app, conn, schema):
    app = make_app()
    add_worker(app, title="Mail")
    health = await app.health()
    assert (health.ok, health.alive, health.problems, health.last_cron) == (True, True, [], None)
    assert (health.queues["mail"].title, health.queues["mail"].has_worker) == ("Mail", True)
    assert await app.processes() == await app.failures() == []
    assert await app.get_item(1) is None
    assert await conn.fetchval("select to_regclass($1)", f"{schema}.items") is None


async def test_a_missing_schema_that_the_app_will_not_install_is_a_problem(make_app):
    health = await make_app(migrate=False).health()
    assert (health.ok, health.alive) == (False, True)
    assert "aioqueue migrate" in health.problems[0]


async def test_counts_by_state(app):
    queue = add_worker(app, title="Mail")
    await queue.create_item("fail")
    await app.cron()
    await queue.create_items(["a", "b", "c"])
    await queue.claim_item()
    await queue.create_item("d", priority=3)
    await queue.create_items(["e", "f"], delay=60)
    head, *_ = await queue.create_items(["g", "h", "i"], key="k")
    await queue.create_item("j", key="later", delay=60)
    await queue.create_item("k", after=[head])
    health = await app.health()
    assert counts(health.queues["mail"]) == (4, 3, 1, 3, 1)
    assert not health.queues["mail"].capped
    assert health.problems == health.queues["mail"].problems == ["queue 'mail' has 1 failed item"]
    assert (health.ok, health.alive) == (False, True)
    assert health.last_cron.ended and health.last_cron.queues["mail"].failed == 1


async def test_a_failed_item_that_holds_up_its_key_is_said_to(app):
    queue = add_worker(app)
    await queue.create_item("fail", key="k")
    await app.cron()
    await queue.create_items(["a", "b"], key="other")
    assert (await app.health()).problems == ["queue 'mail' has 1 failed item"]
    await queue.create_item("c", key="k")
    assert (await app.health()).problems == [
        "queue 'mail' has 1 failed item, holding up others of the same key"
    ]


async def test_long_queues_are_capped_and_short_ones_stay_exact(app):
    await app.queue("long").create_items(range(30_000))
    await app.queue("short").create_items(range(700))
    queues = (await app.health()).queues
    assert queues["long"].capped and queues["long"].capped_states == ["ready"]
    assert 10_000 <= queues["long"].ready < 30_000
    assert "at least" in queues["long"].problems[0]
    assert (queues["short"].ready, queues["short"].capped) == (700, False)


async def test_lag_is_a_problem_past_max_lag_unless_paused(app, sql):
    queue = add_worker(app, max_lag=60)
    await queue.create_item("a", priority=-2)
    assert (await app.health()).ok
    await sql("update aioqueue.items set run_at = run_at - interval '10 minutes'")
    await queue.create_item("b", priority=2)
    health = await app.health()
    assert 600 <= health.queues["mail"].lag < 700
    assert "max_lag of 60 s" in health.problems[0]
    await queue.pause(3600)
    health = await app.health()
    assert health.ok and health.queues["mail"].paused and health.queues["mail"].paused_until


async def test_running_and_delayed_items_do_not_lag(app, sql):
    queue = add_worker(app, max_lag=60)
    await queue.create_item("a")
    await queue.create_item("b", delay=7200)
    await sql(AN_HOUR_EARLIER)
    await queue.claim_item()
    assert (await app.health()).queues["mail"].lag == 0


async def test_lag_includes_backoff(app, sql):
    await add_worker(app, max_lag=60, retry_delay=3600).create_item("retry")
    await sql(AN_HOUR_EARLIER)
    await app.cron()
    health = await app.health()
    assert counts(health.queues["mail"]) == (0, 1, 0, 0, 0)
    assert health.queues["mail"].lag >= 3600 and not health.ok


async def test_an_items_own_delay_is_not_lag_after_it_fails(app, sql):
    await add_worker(app, max_lag=600, retry_delay=3600).create_item("retry")
    await sql("update aioqueue.items set created_at = now() - interval '1 day'")
    assert (await app.cron())["mail"].retried == 1
    assert (await app.health()).ok


async def test_due_items_with_no_worker(app):
    await app.queue("later").create_item(1, delay=60)
    await app.queue("empty").create_queue()
    await app.queue("paused").pause()
    await app.queue("paused").create_item(1)
    health = await app.health()
    assert health.ok and list(health.queues) == ["empty", "later", "paused"]
    await app.queue("typo").create_item(1)
    assert (await app.health()).problems == ["queue 'typo' has 1 ready item and no worker"]


async def test_workers_in_other_processes_count(app, make_app):
    other = make_app()
    add_worker(other, title="Mail", max_lag=5)
    async with other.working():
        await eventually(app.processes)
        queue = (await app.health()).queues["mail"]
        assert (queue.title, queue.max_lag, queue.has_worker, queue.workers) == ("Mail", 5, True, 1)
    assert await app.processes() == []


async def test_a_cron_only_site_has_workers_even_on_separate_crontab_lines(app, make_app):
    other = make_app()
    add_worker(other, "nightly")
    add_worker(other, "mail")
    await other.cron(["nightly"])
    for _ in range(3):
        await other.cron(["mail"])
    await app.queue("nightly").create_item("a")
    health = await app.health()
    assert health.ok and health.queues["nightly"].workers == 0


HOUR = 60
OFFICE = [day * 24 * HOUR + minute for day in (0, 1) for minute in range(0, 8 * HOUR + 1, 15)]


@pytest.mark.parametrize(
    ("minutes_ago", "stopped"),
    [
        ([1, 2, 3, 4], False),
        ([10, 11, 12, 13], True),
        ([70, 130, 190], False),
        ([200, 260, 320], True),
        ([hour * HOUR + 30 for hour in range(4) for _host in range(25)], False),
        ([600], False),
        ([600, 600.1, 600.2, 600.3], False),
        ([*range(10, 40), *range(400, 430)], True),
        ([10 * HOUR + minute for minute in OFFICE], False),
        ([18 * HOUR + minute for minute in OFFICE], True),
    ],
    ids=[
        "minutely",
        "minutely-late",
        "hourly",
        "hourly-late",
        "many-hosts",
        "once",
        "by-hand",
        "after-outage",
        "night",
        "morning",
    ],
)
async def test_cron_is_judged_by_its_own_rhythm(app, sql, minutes_ago, stopped):
    await record_cron(sql, minutes_ago)
    assert ["cron last ran" in each for each in (await app.health()).problems] == [True] * stopped
    add_worker(app)
    async with app.working():
        await eventually(app.processes)
        assert (await app.health()).ok


async def test_a_worker_that_nothing_runs_is_a_problem_after_five_minutes(app, sql):
    queue = add_worker(app)
    await queue.create_item("a")
    await sql("update aioqueue.items set run_at = now() - interval '4 minutes'")
    assert (await app.health()).ok
    await sql("update aioqueue.items set run_at = now() - interval '6 minutes'")
    assert (await app.health()).problems == [
        "queue 'mail' has 1 ready item, waiting for up to 6 min, "
        "and no `work` or `cron` runs its worker"
    ]
    await queue.pause()
    assert (await app.health()).ok


async def test_a_long_wait_is_fine_within_max_lag_or_while_items_are_claimed_by_hand(app, sql):
    await add_worker(app, "patient", max_lag=7200).create_item("a")
    await add_worker(app).create_items(["a", "b"])
    await sql(AN_HOUR_EARLIER)
    await app.queue("mail").claim_item()
    assert (await app.health()).ok


async def test_a_long_wait_is_fine_while_a_process_serves_the_queue(app, sql):
    await add_worker(app).create_item("a")
    await sql(AN_HOUR_EARLIER)
    await record_cron(sql, [0])
    await sql("update aioqueue.runs set kind = 'work', ended = false")
    assert (await app.health()).ok
    await sql("update aioqueue.runs set seen_at = now() - interval '1 minute'")
    assert not (await app.health()).ok


DAY = 24 * HOUR


@pytest.mark.parametrize(
    ("mail", "other", "forgotten"),
    [
        pytest.param([70, 130, 190], [], False, id="hourly"),
        pytest.param([200, 260, 320], [], True, id="hourly-stopped"),
        pytest.param([6 * DAY, 13 * DAY, 20 * DAY], [], False, id="weekly"),
        pytest.param([10 * HOUR + minute for minute in OFFICE], [], False, id="night"),
        pytest.param([23 * HOUR], [], False, id="first-of-a-daily"),
        pytest.param([26 * HOUR], [], True, id="once-by-hand"),
        pytest.param([], [1, 2, 3, 4], True, id="left-out"),
        pytest.param([23 * HOUR], range(DAY), False, id="own-crontab-line"),
    ],
)
async def test_a_long_wait_is_fine_while_cron_is_expected(app, sql, mail, other, forgotten):
    await add_worker(app).create_item("a")
    await sql(AN_HOUR_EARLIER)
    await record_cron(sql, mail)
    await record_cron(sql, other, "other")
    problems = (await app.health()).queues["mail"].problems
    assert ["runs its worker" in each for each in problems] == [True] * forgotten


@pytest.mark.parametrize(("silent_hours", "ok"), [(50, True), (66, False)])
async def test_a_minutely_cron_may_rest_at_the_weekend(app, sql, silent_hours, ok):
    workdays = [day * DAY + minute for day in (0, 1, 2, 3, 4, 7) for minute in range(8 * HOUR)]
    await record_cron(sql, [*workdays, 9 * DAY])
    await sql("select aioqueue.prune()")
    await sql(
        "update aioqueue.runs set started_at = started_at - $1::interval, seen_at = seen_at - $1",
        timedelta(hours=silent_hours),
    )
    health = await app.health()
    assert health.ok == ok
    assert len(await app.cron_runs(10_000)) == len(workdays)


async def test_an_old_transaction(app, connect):
    holder = await connect()
    await holder.execute("begin isolation level repeatable read; select 1")
    assert (await app.health()).ok
    [problem] = (await app.health(max_transaction_age=0)).problems
    assert f"backend {holder.get_server_pid()}" in problem and "vacuum" in problem


async def test_an_old_transaction_of_a_role_whose_times_are_hidden(app, connect, admin_dsn, sql):
    outcome = "insert into aioqueue.throughput values (now() - $1 * interval '1 min', 1, 0, 0, 'q')"
    await sql(outcome, 60)
    holder = await connect(admin_dsn)
    await holder.execute("begin isolation level repeatable read; select 1")
    assert (await app.health()).ok
    await sql(outcome, 30)
    [problem] = (await app.health()).problems
    assert f"backend {holder.get_server_pid()}" in problem and "30 min" in problem
    await holder.execute("rollback")
    assert (await app.health()).ok


@pytest.mark.parametrize("fault", ["cut", "freeze"])
async def test_an_outage_is_reported_not_raised(make_app, relay, fault):
    async with make_app(relay.dsn) as app:
        getattr(relay, fault)()
        began = time.monotonic()
        health = await app.health()
        assert time.monotonic() - began < 25
        assert (health.ok, health.alive, health.queues) == (False, False, {})
        assert "Postgres at" in health.problems[0]
        relay.restore()
        assert (await app.health()).ok


async def test_through_pgbouncer(make_app, pgbouncer, app):
    await app.queue("q").create_item(1)
    assert (await make_app(pgbouncer).health()).queues["q"].ready == 1


async def test_one_of_two_databases_down(make_app, own_server, dsn):
    async with make_app(own_server.dsn, databases={"audit": dsn}) as app:
        near = await add_worker(app).create_item("a", delay=60)
        far = await add_worker(app, "audit").create_item("b", delay=60)
        await app.cron()
        [run] = await app.cron_runs()
        assert set(run.queues) == {"mail", "audit"}
        await asyncio.to_thread(own_server.stop)
        health = await app.health()
        assert (health.alive, list(health.queues), len(health.problems)) == (False, ["audit"], 1)
        assert health.queues["audit"].delayed == 1
        assert (await app.get_item(far)).data == "b"
        assert len(await app.cron_runs()) == 1
        with pytest.raises(DatabaseUnavailable):
            await app.get_item(near)
