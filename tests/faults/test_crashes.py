"""Worker processes that die with items in hand."""

import time

import pytest

from tests.faults.rig import KINDS, register
from tests.support import eventually
from tests.support.workers import Gate


async def test_cron_alone_repairs_a_killed_worker_one_lease_later(app, project):
    project.write_app("""
        from tests.faults.rig import KINDS, register

        async def act(data):
            print("started")
            await asyncio.sleep(600)

        for kind in KINDS:
            register(app, kind, act, kind, lease_time=3)
    """)
    gate = Gate(open=True)
    for kind in KINDS:
        await app.queue(kind).create_item(kind)
        register(app, kind, gate, kind, max_attempts=1)
    worker = project.spawn("work")
    await eventually(lambda: worker.stdout.count("started") == len(KINDS))
    worker.kill()
    await worker.wait()
    killed = time.monotonic()

    await app.cron()
    assert not gate.started or time.monotonic() - killed > 1
    await eventually(lambda: time.monotonic() - killed > 3.5)
    await app.cron()

    assert sorted(gate.started) == sorted(KINDS)
    assert [await app.queue(kind).items() for kind in KINDS] == [[], [], []]


@pytest.mark.parametrize(
    ("kind", "command"), [("async", "work"), ("plain", "cron"), ("batch", "cron")]
)
async def test_an_item_that_kills_its_process_fails_alone(
    app, conn, schema, project, kind, command
):
    project.write_app(f"""
        from tests.faults.rig import register

        async def act(data):
            await asyncio.sleep(0.02 if data == "killer" else 0.05)
            if data == "killer":
                os._exit(9)

        for name in "q", "neighbours":
            register(app, {kind!r}, act, name, max_attempts=1, keep_done=600)
    """)
    queue, neighbours = app.queue("q"), app.queue("neighbours")
    await queue.create_items([1, 2, "killer", 3, 4, 5])
    await neighbours.create_items([6, 7])

    async def finished():
        return await queue.number_of_items() + await neighbours.number_of_items() == 0

    async def ended():
        return worker.returncode is not None or await finished()

    deaths = 0
    while not await finished():
        worker = project.spawn(command)
        await eventually(ended)
        assert worker.returncode in (None, 0, 9), worker
        if worker.returncode == 9:
            deaths += 1
            assert deaths <= 4
            # Rather than wait for the dead worker's leases.
            await conn.execute(f"""
                update {schema}.items set leased_until = now() where leased_until is not null;
                update {schema}.leases set until = now()
            """)

    [failed] = await queue.items("failed")
    assert failed.data == "killer"
    assert "process died" in failed.error
    done = await queue.items("done") + await neighbours.items("done")
    assert [(item.data, item.attempt) for item in done] == [(n, 1) for n in range(1, 8)]
