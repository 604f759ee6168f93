"""One handler in each shape that a worker can take, and each way to run it."""

import asyncio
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
