"""Pages of items, and what else monitoring reads."""

import asyncio
import random
from datetime import UTC, datetime, timedelta

import pytest

from aioqueue import FailItem, set_progress
from tests.support import eventually

STATES = "ready", "delayed", "running", "blocked", "failed", "done", "cancelled"


async def all_pages(queue, state, size):
    ids = []
    while page := await queue.items(state, size, ids[-1] if ids else None):
        ids += [item.id for item in page]
    return ids


@pytest.mark.parametrize("seed", [1, 2, 3])
async def test_pages_agree_with_each_items_own_state(app, seed):
    """Batches are long enough to push one another out of every sample that paging takes."""
    rng, queue, now = random.Random(seed), app.queue("q"), datetime.now(UTC)
    ids = await queue.create_items(range(5))
    await queue.cancel_items(ids[:2])
    shapes = [{}, {"key": "one"}, {"key": lambda n: n % 40}, {"after": ids[2:3]}]
    for shape in rng.sample(shapes * 3, 12):
        await app.queue("other").create_items(range(rng.choice([0, 3000])))
        ids += await queue.create_items(
            range(rng.choice([3, 2600])),
            run_at=now + timedelta(hours=rng.choice([-3, -2, -1, 1, 2])),
            priority=rng.choice([0, 0, 2]),
            **shape,
        )
        if rng.random() < 0.2:
            await queue.claim_items(7, 600)
    await queue.claim_items(7, 600)
    ids += await queue.create_items(range(900), key="last")
    ids += await queue.create_items([1], key="free")
    ids += await queue.create_items([1], key="later", delay=600)
    everything = await queue.items(limit=10**6)
    assert [item.id for item in everything] == ids
    for state in STATES:
        expected = [item.id for item in everything if item.state == state]
        assert await all_pages(queue, state, 400) == expected, state


async def test_blocked_items_are_found_behind_many_that_only_wait_to_be_admitted(app):
    @app.worker("q")
    async def work(data: int) -> None:
        raise FailItem("no")

    queue = app.queue("q")
    failed = await queue.create_item(0, key="broken")
    await app.cron()
    await queue.create_items(range(16_000), key=lambda n: n)
    blocked = [
        await queue.create_item(0, key=7),
        *await queue.create_items([0, 0], key="broken"),
        await queue.create_item(0, after=[failed]),
    ]
    await app.queue("other").create_item(0, after=[failed])
    assert await all_pages(queue, "blocked", 100) == blocked
    assert (await app.health()).queues["q"].capped_states == ["ready"]


async def test_a_page_far_behind_another_queues_ids(app, conn, schema):
    await app.queue("other").create_items(range(3000))
    await conn.execute(f"select setval('{schema}.item_ids', 1000000)")
    queue, now = app.queue("q"), datetime.now(UTC)
    ids = await queue.create_items(range(50), run_at=now - timedelta(hours=2))
    for hours in (1, 3):
        ids += await queue.create_items(range(2500), run_at=now - timedelta(hours=hours))
    assert [item.id for item in await queue.items("ready")] == ids[:100]


async def test_a_running_item_that_a_flood_has_overtaken_is_found_by_its_renewal(app):
    release = asyncio.Event()

    @app.worker("q", concurrency=1, global_concurrency=1)
    async def work(data: int) -> None:
        set_progress({"at": "x" * 300})
        await release.wait()

    queue = app.queue("q")
    id = await queue.create_item(0)
    async with app.working():
        await eventually(lambda: queue.items("running"))
        await queue.pause()
        await queue.create_items(range(25_000), run_at=datetime.now(UTC) - timedelta(days=1))
        assert [item.id for item in await queue.items("running")] == [id]
        assert (await app.health()).queues["q"].running == 1

        async def progress():
            return (await app.preview_items("q", "running"))[0].progress

        assert await eventually(progress) == '{"at":"' + "x" * 193 + "..."
        release.set()


@pytest.mark.parametrize("action", ["release_items", "delete_items"])
async def test_acting_by_state_reaches_a_running_item_however_far_it_is_overtaken(app, action):
    queue = app.queue("q")
    await queue.create_item(0)
    item = await queue.claim_item(600)
    await queue.create_items(range(25_000), run_at=datetime.now(UTC) - timedelta(days=1))
    assert await getattr(queue, action)(state="running") == 1
    assert not await queue.renew_item(item)
    assert await queue.number_of_items() == 25_000 + (action == "release_items")


async def test_previews(app):
    small, _, large = await app.queue("q").create_items([{"a": 1}, "é" * 500, "x" * 5_000_000])
    assert [item.data for item in await app.preview_items("q")] == [
        '{"a":1}',
        '"' + "é" * 199 + "...",
        "...",
    ]
    assert (await app.preview_item(large, 4)).data == '"xxx...'
    assert (await app.preview_item(small, 7)).data == '{"a":1}'
    assert await app.preview_item(large + 1) is None


async def test_failures_are_grouped_by_their_first_line(app):
    @app.worker("q")
    async def work(data: str) -> None:
        raise FailItem(data)

    ids = await app.queue("q").create_items(["rare", "common\none", "common\ntwo"])
    await app.cron()
    common, rare = await app.failures()
    assert (common.ids, rare.ids, common.capped) == ([ids[2], ids[1]], [ids[0]], False)
    assert common.summary.endswith("common")
    assert await app.failures("other") == []


async def test_throughput(app, conn, schema):
    @app.worker("q")
    async def work(data: int) -> None: ...

    await app.queue("q").create_items(range(7))
    await app.cron()
    await conn.execute(f"update {schema}.throughput set at = at - interval '5 minutes'")
    series = (await app.throughput(step=60, steps=30))["q"]
    assert (len(series.done), sum(series.done), sum(series.failed)) == (30, 7, 0)
    first = series.start + timedelta(minutes=next(n for n, done in enumerate(series.done) if done))
    assert timedelta(minutes=5) <= datetime.now(UTC) - first < timedelta(minutes=8)
    assert await app.throughput("other") == {}
    with pytest.raises(ValueError, match="multiple of 10"):
        await app.throughput(step=15)


async def test_schedules_show_before_any_run_and_to_other_processes_after_one(app, make_app):
    app.schedule("q", "0 0 1 1 *", name="yearly")
    [declared] = await app.schedules()
    assert (declared.next_at.month, declared.next_at.day, declared.seen_at) == (1, 1, None)
    await app.cron()
    [stored] = await make_app().schedules()
    assert (stored.name, stored.next_at) == ("yearly", declared.next_at) and stored.seen_at


async def test_a_run_that_stops_reporting_is_not_live(app, conn, schema):
    await app.cron()
    await conn.execute(f"update {schema}.runs set ended = false")
    assert len(await app.processes()) == 1
    await conn.execute(f"update {schema}.runs set seen_at = seen_at - interval '1 minute'")
    assert await app.processes() == []
    [run] = await app.cron_runs()
    assert (run.live, run.ended) == (False, False)
