"""`@app.before_cron`."""

import sys

import pytest

from tests.support.workers import collect


async def test_a_hook_enqueues_and_edits_for_one_run_only(make_app):
    app, budgets = make_app(), []
    seen = collect(app, "a")
    collect(app, "b")

    @app.before_cron
    async def edit(queues):
        budgets.append({name: each.cron_time for name, each in queues.items()})
        await app.queue("a").create_item(len(budgets))
        if len(budgets) == 1:
            queues["a"].cron_time = 25
            del queues["b"]

    for expected in {"a": 25}, {"a": 15, "b": 15}:
        assert {name: each.budget for name, each in (await app.cron()).items()} == expected
    assert budgets == [{"a": 15, "b": 15}] * 2
    assert seen == [1, 2]


async def test_a_hook_takes_a_queue_out_of_cron_or_brings_one_in(app):
    collect(app, "day")
    collect(app, "night", cron_time=None)

    @app.before_cron
    async def at_night(queues):
        queues["day"].cron_time = None
        queues["night"].cron_time = 60

    assert list(await app.cron()) == ["night"]


async def test_a_hook_sees_every_queue_when_some_are_named(app):
    collect(app, "a")
    collect(app, "b")

    @app.before_cron
    async def edit(queues):
        queues["a"].cron_time = queues["b"].cron_time = 5

    assert {name: each.budget for name, each in (await app.cron(["b"])).items()} == {"b": 5}


@pytest.mark.parametrize(
    "mistake",
    [
        lambda queues: 1 / 0,
        lambda queues: sys.exit(1),
        lambda queues: setattr(queues["a"], "concurrency", 0),
        lambda queues: setattr(queues["a"], "cron_tmie", 5),
        lambda queues: queues.update(c=queues["a"]),
    ],
    ids=["raises", "exits", "bad value", "misspelt option", "unknown queue"],
)
async def test_only_a_failing_hooks_edits_are_dropped(app, caplog, mistake):
    collect(app, "a")
    collect(app, "b")

    @app.before_cron
    def first(queues):
        queues["a"].cron_time = 20

    @app.before_cron
    async def broken(queues):
        queues["a"].cron_time = 1
        del queues["b"]
        mistake(queues)

    @app.before_cron
    async def last(queues):
        queues["a"].cron_time += 1

    assert {name: each.budget for name, each in (await app.cron()).items()} == {"a": 21, "b": 15}
    [record] = caplog.records
    assert "broken" in record.getMessage()
    assert record.exc_info


async def test_run_and_working_call_no_hooks(app):
    collect(app)
    calls = []
    app.before_cron(calls.append)
    await app.run("q")
    async with app.working():
        pass
    assert calls == []
