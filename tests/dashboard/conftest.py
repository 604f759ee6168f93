import asyncio
from contextlib import suppress

import httpx
import pytest

from aioqueue import FailItem
from aioqueue.dashboard import create_dashboard, serve


def client_for(site, base_url="http://ops.test", **options):
    transport = httpx.ASGITransport(site)
    return httpx.AsyncClient(
        transport=transport, base_url=base_url, follow_redirects=True, **options
    )


@pytest.fixture
async def client(app):
    async with client_for(create_dashboard(app, auth="none")) as client:
        yield client


@pytest.fixture
def fail(app):
    """`await fail(queue, *errors)` leaves a failed item for each error, and returns their ids."""

    async def refuse(data: str) -> None:
        raise FailItem(data)

    async def fail(name, *errors):
        if name not in app.workers:
            app.worker(name)(refuse)
        ids = await app.queue(name).create_items(errors)
        await app.cron([name])
        return ids

    return fail


@pytest.fixture
async def served():
    """`await served(app)` is the URL of its dashboard on a real server."""
    tasks = []

    async def served(app, **options):
        url = asyncio.get_running_loop().create_future()
        tasks.append(asyncio.create_task(serve(app, port=0, ready=url.set_result, **options)))
        return await asyncio.wait_for(url, 30)

    yield served
    for task in tasks:
        task.cancel()
        with suppress(asyncio.CancelledError):
            await task
