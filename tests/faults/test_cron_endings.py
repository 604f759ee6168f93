"""Cron does all that can be done now, and waits for nothing else."""

import pytest

from tests.faults.rig import register


@pytest.mark.parametrize("follow_ups", [["q"], ["other", "q", "other"]])
async def test_cron_runs_follow_ups_and_ends(app, kind, follow_ups):
    ran = []

    async def act(step):
        ran.append(step)
        if step < len(follow_ups):
            async with app:  # a plain handler is on a loop of its own
                await app.queue(follow_ups[step]).create_item(step + 1)

    for name in "q", "other":
        register(app, kind, act, name)
    queue = app.queue("q")
    await queue.create_item("held elsewhere")
    assert await queue.claim_item(lease_time=600)
    await queue.create_item("tomorrow", delay=86400)
    await queue.create_item(0)
    report = await app.cron()

    assert ran == list(range(len(follow_ups) + 1))
    assert [each.ended for each in report.values()] == ["empty", "empty"]
    assert max(each.seconds for each in report.values()) < 30
    assert [item.state for item in await queue.items()] == ["running", "delayed"]


async def test_cron_finds_an_item_that_commits_behind_its_place(app, conn):
    queue, ran, late = app.queue("q"), [], conn.transaction()

    async def act(data):
        ran.append(data)
        if data == "last":
            await late.commit()

    register(app, "async", act, concurrency=1)
    await late.start()
    await queue.create_item("late", connection=conn)
    await queue.create_items(["first", "last"])
    await app.cron()

    assert ran == ["first", "last", "late"]
