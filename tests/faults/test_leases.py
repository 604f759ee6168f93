"""An item belongs to one worker for as long as that worker lives, and no longer."""

import signal

import pytest

from tests.faults.rig import KINDS, register
from tests.support import eventually
from tests.support.items import emptied, in_state
from tests.support.workers import Gate, complaints


@pytest.mark.parametrize("command", ["work", "cron"])
async def test_a_worker_that_wakes_after_its_lease_changes_nothing(app, project, command):
    project.write_app("""
        from tests.faults.rig import KINDS, register

        async def act(data):
            print("started", data, file=sys.stderr)
            try:
                while data == "go on" or not os.path.exists("finish"):
                    if data != "succeed":  # an outcome with no progress takes another path
                        set_progress("stale")
                    await asyncio.sleep(0.01)
            except asyncio.CancelledError:
                print("cancelled", data, file=sys.stderr)
                raise
            errors = {"fail": ValueError(), "give up": FailItem(), "delay": DelayedRequeue(60)}
            if data in errors:
                raise errors[data]

        for kind in KINDS:
            register(app, kind, act, kind, lease_time=1.5)
    """)
    endings = ["succeed", "fail", "give up", "delay"]
    work = {"async": [*endings, "go on"], "plain": endings, "batch": ["succeed", "succeed"]}
    for name, data in work.items():
        await app.queue(name).create_items(data)
    worker = project.spawn(command)
    await eventually(lambda: worker.stderr.count("started") >= 10)
    worker.send_signal(signal.SIGSTOP)

    taken = {}
    for name, data in work.items():
        await in_state(app.queue(name), "ready", len(data))
        assert len(await app.queue(name).claim_items(10, lease_time=600)) == len(data)
        taken[name] = await app.queue(name).items()
    project.write("finish", "")
    worker.send_signal(signal.SIGCONT)
    await worker.line("cancelled go on", stream="stderr")
    if command == "work":
        worker.terminate()
    await worker.finish()

    assert {name: await app.queue(name).items() for name in work} == taken


async def test_a_stale_holder_cannot_settle_or_renew_by_hand(app):
    queue = app.queue("q")
    await queue.create_item(1)
    stale = await queue.claim_item(lease_time=0.05)
    fresh = await eventually(lambda: queue.claim_item(lease_time=600))
    before = await queue.items()

    assert not await queue.delete_item(stale)
    assert not await queue.release_item(stale)
    assert not await queue.delay_item(stale, 60)
    assert not await queue.renew_item(stale, 60)
    assert await queue.items() == before
    assert await queue.delete_item(fresh)


async def test_a_handler_that_outlasts_its_lease_starts_once(app, project):
    project.write_app("""
        from tests.faults.rig import KINDS, register

        async def act(data):
            print("started")
            time.sleep(10) if data == "block" else await asyncio.sleep(10)

        for kind in KINDS:
            register(app, kind, act, kind, lease_time=2)
        register(app, "async", act, "blocking", lease_time=2)
    """)
    names, rival = [*KINDS, "blocking"], Gate(open=True)
    for name in names:
        await app.queue(name).create_item("block" if name == "blocking" else "wait")
        register(app, "async", rival, name)
    workers = [project.spawn("work", *KINDS), project.spawn("cron", "blocking")]

    def starts():
        return sum(worker.stdout.count("started") for worker in workers)

    await eventually(lambda: starts() >= len(names))
    async with app.working():
        for name in names:
            await emptied(app.queue(name))

    assert (starts(), rival.started) == (len(names), [])


async def test_a_worker_that_cannot_renew_stops_its_handler_and_says_so(
    app, make_app, relay, caplog
):
    worker, gate = make_app(relay.dsn), Gate()
    register(worker, "async", gate, lease_time=1)
    id = await app.queue("q").create_item(1)
    async with worker.working():
        await eventually(lambda: gate.started)
        relay.freeze()
        await eventually(lambda: gate.cancelled)
        gate.open = True
        relay.restore()
        await emptied(app.queue("q"))

    assert any(f"item {id} " in line and "lease" in line for line in complaints(caplog))


@pytest.mark.parametrize("quick_ones", [0, 2000])
async def test_a_worker_that_starts_later_gets_its_share(app, make_app, kind, quick_ones):
    queue, first, second, late = app.queue("q"), Gate(), Gate(), make_app(stop_timeout=0)

    async def act(data):
        if data != "quick":
            await first(data)

    register(app, kind, act, concurrency=5)
    register(late, "async", second, concurrency=5)
    await queue.create_items(["quick"] * quick_ones + list(range(1000)))
    held = 5 * (4 if kind == "batch" else 1)
    async with app.working():
        try:
            await eventually(lambda: len(first.started) == 5)
            if quick_ones:  # they taught it to fetch ahead, and it must hand that back
                await eventually(lambda: at_most_running(queue, held))
            assert await at_most_running(queue, held)
            async with late.working():
                await eventually(lambda: len(second.started) == 5)
                assert max(second.started) < held + 5
                assert not set(first.started) & set(second.started)
        finally:
            first.open = True


async def at_most_running(queue, count):
    return len(await queue.items("running", limit=count + 1)) <= count


async def test_a_worker_whose_loop_hangs_lets_go_of_what_it_fetched_ahead(app, project):
    project.write_app("""
        @app.worker("q", concurrency=1, lease_time=1)
        async def act(data):
            if data == "hang":
                print("hanging")
                time.sleep(600)
    """)
    rival = Gate(open=True)
    register(app, "async", rival)
    await app.queue("q").create_items([*["quick"] * 2000, "hang", *range(50)])
    await project.spawn("work").line("hanging")
    async with app.working():
        await eventually(lambda: set(rival.started) >= set(range(50)))
