"""One handler in each shape that a worker can take, and each way to run it."""

import asyncio
import logging
from contextlib import asynccontextmanager

from tests.support import eventually

KINDS = ["async", "plain", "batch"]
MODES = ["working", "cron"]


def register(app, kind, act, name="q", **options):
    """Have a worker of `kind` await `act(data)` for each item."""

    async def one(data):
        return await act(data)

    def plain(data):
        return asyncio.run(act(data))

    async def batch(data):
        for each in data:
            await act(each)

    defaults = {"cron_time": 60} | ({"batch_size": 4} if kind == "batch" else {})
    app.worker(name, **defaults | options)({"async": one, "plain": plain, "batch": batch}[kind])


class Gate:
    """A handler that notes what it starts, and holds it while closed. It works in any thread."""

    def __init__(self, *, open=False):
        self.open = open
        self.started = []
        self.cancelled = []

    async def __call__(self, data):
        self.started.append(data)
        try:
            await eventually(lambda: self.open, 100)
        except asyncio.CancelledError:
            self.cancelled.append(data)
            raise


@asynccontextmanager
async def running(app, mode):
    """Give the live report. When the block ends, `working` stops, and cron must end by itself."""
    if mode == "working":
        async with app.working() as report:
            yield report
        return
    reports = []
    task = asyncio.create_task(app.cron(watch=reports.append))
    try:
        await eventually(lambda: reports or (task.done() and task.result()))
        yield reports[0]
        await asyncio.wait_for(task, 30)
    finally:
        task.cancel()
        await asyncio.wait([task])


async def emptied(queue, left=0):
    async def is_down_to_that():
        return await queue.number_of_items() == left

    await eventually(is_down_to_that)


async def in_state(queue, state, count):
    """Wait until exactly `count` items are in `state`."""

    async def reached():
        return len(await queue.items(state, limit=count + 1)) == count

    await eventually(reached)


def backends(server, where="true", *params):
    """The pids of the ordinary roles' connections."""
    query = f"select pid from pg_stat_activity where usename <> 'postgres' and {where}"
    return [pid for (pid,) in server.sql(query, params or None)]


def waiting_for_locks(server):
    return backends(server, "wait_event_type = 'Lock'")


def complaints(caplog):
    return [each.getMessage() for each in caplog.records if each.levelno >= logging.WARNING]
