"""SIGTERM and Ctrl+C end a worker soon, and cost its items nothing."""

import asyncio

import pytest

from tests.support import eventually
from tests.support.addresses import free_port
from tests.support.backends import waiting_for_locks

# Far below the leases and handlers here, with room for a busy machine.
SOON = 12

TASKS = """
    from tests.faults.rig import KINDS, register

    async def act(data):
        print("started", data)
        while not os.path.exists("finish"):
            try:
                await asyncio.sleep(0.01)
            except asyncio.CancelledError:
                print("cancelled", data)
                if data != "stubborn":
                    raise

    for kind in KINDS:
        register(app, kind, act, kind, lease_time=600, concurrency=2, max_attempts=1)
"""


@pytest.fixture(params=["work", "cron"])
def command(request):
    return request.param


async def claimable(queue):
    return [(item.data, item.attempt, item.error) for item in await queue.claim_items(100)]


async def test_mid_item(app, project, command):
    project.write_app(TASKS, stop_timeout=0.2)
    for name in "async", "batch":
        await app.queue(name).create_items(range(12))
    worker = project.spawn(command)
    await eventually(lambda: worker.stdout.count("started") == 4)
    worker.terminate()
    await worker.finish(timeout=SOON)

    assert worker.stdout.count("cancelled") == 4
    for name in "async", "batch":
        assert await claimable(app.queue(name)) == [(n, 1, None) for n in range(12)]


async def test_a_thread_finishes_and_its_outcome_counts(app, project, command):
    project.write_app(TASKS, stop_timeout=0.2)
    await app.queue("plain").create_items(range(3))
    worker = project.spawn(command)
    await eventually(lambda: worker.stdout.count("started") == 2)
    worker.terminate()
    await worker.line("waiting for threads", stream="stderr")
    project.write("finish", "")
    await worker.finish(timeout=SOON)

    assert await app.queue("plain").number_of_items() == 1
    assert await claimable(app.queue("plain")) == [(2, 1, None)]


async def test_mid_claim(app, project, conn, schema, postgres, command):
    project.write_app(TASKS, stop_timeout=5)
    await app.queue("async").create_items(range(3))
    await conn.execute(f"""
        create function {schema}.stall() returns trigger language plpgsql as $$
        begin perform pg_advisory_xact_lock(1); return new; end $$;
        create trigger stall before update on {schema}.items
        for each row execute function {schema}.stall();
        select pg_advisory_lock(1)
    """)
    worker = project.spawn(command)
    await eventually(lambda: waiting_for_locks(postgres))
    worker.terminate()
    await asyncio.sleep(0.5)  # for the signal to arrive first
    await conn.execute("select pg_advisory_unlock(1)")
    await worker.finish(timeout=SOON)

    assert await claimable(app.queue("async")) == [(n, 1, None) for n in range(3)]


async def test_with_a_silent_server(app, project, relay, command):
    project.write_app(TASKS, stop_timeout=0.2)
    id = await app.queue("async").create_item(1)
    worker = project.spawn(command, env={"AIOQUEUE_DSN": relay.dsn})
    await worker.line("started")
    relay.freeze()
    worker.terminate()
    await worker.wait(SOON)

    assert "could not be written" in worker.stderr
    item = await app.queue("async").get_item(id)
    assert (item.attempt, item.error) == (1, None)


async def test_while_connecting_to_a_silent_server(project, relay, command):
    project.write_app(TASKS, stop_timeout=0.2)
    relay.freeze()
    worker = project.spawn(command, env={"AIOQUEUE_DSN": relay.dsn + "?connect_timeout=60"})
    await eventually(lambda: relay.connections)
    worker.terminate()
    await worker.wait(SOON)

    assert "Traceback" not in worker.stderr


async def test_with_a_handler_that_ignores_cancellation(app, project, command):
    project.write_app(TASKS, stop_timeout=0.2)
    queue = app.queue("async")
    stubborn, *_ = await queue.create_items(["stubborn", "polite", "waiting"])
    worker = project.spawn(command)
    await eventually(lambda: worker.stdout.count("started") == 2)
    worker.terminate()
    await worker.wait(SOON)

    assert "ignores cancellation" in worker.stderr
    assert (await queue.get_item(stubborn)).attempt == 1
    assert await claimable(queue) == [("polite", 1, None), ("waiting", 1, None)]


async def test_ctrl_c_under_uvicorn(app, project):
    web = """
    from contextlib import asynccontextmanager
    from starlette.applications import Starlette

    @asynccontextmanager
    async def lifespan(_):
        async with app.working():
            yield

    web = Starlette(lifespan=lifespan)
    """
    project.write_app(TASKS + web, stop_timeout=0.2)
    await app.queue("async").create_item(1)
    server = project.python("-m", "uvicorn", "tasks:web", "--port", free_port())
    await server.line("started")
    server.interrupt()
    await server.wait(SOON)

    assert "shutdown complete" in server.stderr
    assert "Traceback" not in server.stderr
    assert await claimable(app.queue("async")) == [(1, 1, None)]


async def test_ctrl_c_under_asyncio_run(app, project):
    project.write_app(TASKS)
    await app.queue("async").create_item(1)
    script = project.script("import asyncio, tasks; asyncio.run(tasks.app.cron())")
    await script.line("started")
    script.interrupt()
    await script.wait(SOON)

    assert await claimable(app.queue("async")) == [(1, 1, None)]
