"""Items that share a key run one at a time, in order."""

import asyncio
import random
from collections import defaultdict
from operator import itemgetter

import pytest

from aioqueue import DelayedRequeue, FailItem, Requeue, SuspendQueue
from tests.support import eventually
from tests.support.items import crash, emptied, reaches, states
from tests.support.workers import Gauge


async def test_each_key_runs_in_order_one_at_a_time(fleet):
    gauge, seen, jitter = Gauge(), defaultdict(list), random.Random(1)

    async def handler(data):
        key, number = data
        with gauge.inside(key), gauge.inside("all"):
            await asyncio.sleep(jitter.random() / 200)
            seen[key].append(number)

    queue = fleet.serve(handler, concurrency=4)
    await queue.create_items([[k, n] for n in range(15) for k in range(8)], key=itemgetter(0))
    await fleet.drain()
    assert seen == {key: list(range(15)) for key in range(8)}
    assert gauge.peak.pop("all") > 1
    assert set(gauge.peak.values()) == {1}


async def test_order_holds_while_producers_race_the_workers(fleet, connect):
    seen = defaultdict(list)

    async def handler(data):
        seen[data[0]].append(data[1])

    async def produce(key):
        conn = await connect()
        for number in range(0, 40, 2):
            async with conn.transaction():
                await queue.create_item([key, number], key=key, connection=conn)
                await queue.create_item([key, number + 1], key=key, connection=conn)

    queue = fleet.serve(handler)
    async with fleet.running():
        await asyncio.gather(*map(produce, range(4)))
        await emptied(queue)
    assert seen == {key: list(range(40)) for key in range(4)}


async def test_a_successor_that_commits_after_the_head_finished_still_runs(fleet, conn):
    queue, seen = fleet.record()
    await queue.create_item("head", key="k")
    async with conn.transaction():
        await queue.create_item("successor", key="k", connection=conn)
        await fleet.drain()
        assert seen == ["head"]
    await fleet.drain()
    assert seen == ["head", "successor"]


async def test_a_lower_id_that_commits_late_does_not_run_beside_the_head(fleet, conn):
    queue, seen = fleet.record()
    async with conn.transaction():
        await queue.create_item("late", key="k", connection=conn)
        await queue.create_item("head", key="k")
        head = await queue.claim_item()
    await fleet.drain(held=head)
    assert (head.data, seen) == ("head", [])
    await queue.delete_item(head)
    await fleet.drain()
    assert seen == ["late"]


async def test_a_rolled_back_item_does_not_hold_its_key(fleet, conn):
    queue, seen = fleet.record()
    await conn.execute("begin")
    await queue.create_item("never", key="k", connection=conn)
    await queue.create_item("kept", key="k")
    await conn.execute("rollback")
    await fleet.drain()
    assert seen == ["kept"]


@pytest.mark.parametrize(
    "setback",
    [ValueError(), Requeue(), DelayedRequeue(0.05), SuspendQueue(delay=0.05)],
    ids=lambda error: type(error).__name__,
)
async def test_an_item_that_will_run_again_holds_its_key(fleet, setback):
    seen = []

    async def handler(data):
        seen.append(data)
        if seen == ["a"]:
            raise setback

    queue = fleet.serve(handler, retry_delay=0.05)
    await queue.create_items(list("abc"), key="k")
    await fleet.finish(queue)
    assert seen == list("aabc")


@pytest.mark.parametrize(
    ("remedy", "expected"),
    [("retry_failed", "aab"), ("cancel_items", "ab"), ("delete_items", "ab")],
)
async def test_a_failed_item_holds_its_key_until_a_person_acts(fleet, remedy, expected):
    seen = []

    async def handler(data):
        seen.append(data)
        if seen == ["a"]:
            raise FailItem("no")

    queue = fleet.serve(handler)
    a = await queue.create_item("a", key="k")
    await fleet.drain()
    b = await queue.create_item("b", key="k")
    await fleet.drain()
    assert await states(queue, a, b) == ["failed", "blocked"]
    assert (await queue.get_item(b)).blocked_by == a
    assert await getattr(queue, remedy)([a]) == 1
    await fleet.drain()
    assert seen == list(expected)


async def test_a_failed_key_holds_up_no_other(fleet):
    seen = []

    async def handler(data):
        if data == "a1":
            raise FailItem("no")
        seen.append(data)

    queue = fleet.serve(handler)
    await queue.create_items(["a1", "a2", "b1", "b2"], key=itemgetter(0))
    await fleet.drain()
    assert seen == ["b1", "b2"]


async def test_a_crashed_item_runs_again_before_its_successor(fleet):
    queue, seen = fleet.record()
    await queue.create_items(list("ab"), key="k")
    await crash(queue)
    await fleet.drain()
    assert seen == ["a", "b"]


async def test_manual_claims_respect_the_key(app):
    queue = app.queue("jobs")
    await queue.create_items(list("ab"), key="k")
    [a] = await queue.claim_items(5)
    await queue.release_item(a)
    [a] = await queue.claim_items(5)
    await queue.delay_item(a, 3600)
    assert await queue.claim_items(5) == []
    await queue.release_items([a.id])
    [a] = await queue.claim_items(5)
    assert (a.data, a.key) == ("a", "k")
    await queue.delete_item(a)
    assert [item.data for item in await queue.claim_items(5)] == ["b"]


async def test_order_outranks_priority_and_due_time(fleet):
    queue, seen = fleet.record()
    await queue.create_item("a", key="k", delay=0.3, priority=-4)
    await queue.create_item("b", key="k", priority=4)
    await queue.create_item("c", key="k", delay=0.4)
    await fleet.finish(queue)
    assert seen == list("abc")


async def test_a_key_belongs_to_its_queue(fleet):
    queue, seen = fleet.record()
    other = fleet.app.queue("other")
    await other.create_item("held", key="k")
    assert await other.claim_item()
    await queue.create_item("free", key="k")
    await fleet.drain()
    assert seen == ["free"]


async def test_a_key_function_may_leave_items_without_a_key(app):
    queue = app.queue("jobs")
    await queue.create_items(range(6), key=lambda number: "odd" if number % 2 else None)
    assert [item.data for item in await queue.claim_items(9)] == [0, 1, 2, 4]


async def test_removing_an_item_from_the_middle_keeps_the_rest_in_line(fleet):
    queue, seen = fleet.record()
    _, b, c, d = await queue.create_items(list("abcd"), key="k")
    head = await queue.claim_item()
    await queue.cancel_items([b])
    await queue.delete_items([c])
    await fleet.drain(held=head)
    assert await states(queue, d) == ["blocked"]
    await queue.delete_item(head)
    await fleet.drain()
    assert seen == ["d"]


async def test_one_cron_run_admits_any_number_of_keys(app):
    @app.worker("jobs", concurrency=100, cron_time=100)
    async def handler(data): ...

    await app.queue("jobs").create_items(range(12_000), key=lambda number: number % 6000)
    report = (await app.cron())["jobs"]
    assert (report.done, report.ended) == (12_000, "empty")


async def test_key_concurrency_caps_each_key_and_starves_none(fleet):
    gauge, gate, seen = Gauge(), asyncio.Event(), []

    async def handler(data):
        with gauge.inside(data):
            if data == "big":
                await gate.wait()
            seen.append(data)

    queue = fleet.serve(handler, key_concurrency=3, concurrency=4)
    await queue.create_items(["big"] * 50 + ["small"] * 5, key=str)
    async with fleet.running():
        await eventually(lambda: seen == ["small"] * 5 and gauge.now["big"] == 3)
        gate.set()
        await emptied(queue)
    assert (gauge.peak["big"], len(seen)) == (3, 55)


@pytest.mark.parametrize("setback", [ValueError(), FailItem("no")], ids=["retrying", "failed"])
async def test_without_an_order_items_that_wait_do_not_use_up_the_key(fleet, setback):
    seen = []

    async def handler(data):
        if data < 3:
            raise setback
        seen.append(data)

    queue = fleet.serve(handler, key_concurrency=2, retry_delay=3600)
    await queue.create_items([8, 9], key="k", delay=3600)
    await queue.create_items(range(6), key="k")
    async with fleet.running():
        await eventually(lambda: sorted(seen) == [3, 4, 5])


async def test_retries_stay_within_key_concurrency(fleet):
    gauge, tried = Gauge(), set()

    async def handler(data):
        with gauge.inside():
            await asyncio.sleep(0.005)
        if data not in tried:
            tried.add(data)
            raise ValueError

    queue = fleet.serve(handler, key_concurrency=2, retry_delay=0.02)
    await queue.create_items(range(20), key="k")
    await fleet.finish(queue)
    assert (gauge.peak[None], len(tried)) == (2, 20)


async def test_a_blocked_item_is_counted_and_listed(app):
    queue = app.queue("jobs")
    a, b = await queue.create_items(list("ab"), key=7)
    await reaches(queue, a, "ready")
    assert [item.id for item in await queue.items("blocked")] == [b]
    assert await queue.number_of_items() == 2
