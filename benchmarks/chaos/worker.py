"""The app that each worker process runs. An item's data is its number in the ledger."""

import asyncio
import itertools
import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import psycopg

import aioqueue
from benchmarks.chaos import limits
from benchmarks.chaos.ledger import Pen

NAME = os.environ["CHAOS_NAME"]
COMMON: dict[str, Any] = {
    "lease_time": limits.LEASE,
    "max_attempts": None,
    "retry_delay": lambda attempt, error: 0.1,
}

app = aioqueue.App()
pen = Pen(NAME)
numbers = itertools.count()
local = threading.local()


@contextmanager
def recorded(queue: str, items: list[int]) -> Iterator[int]:
    """Record a call's start and, unless it finishes, how it ended."""
    pen.write("started", call := next(numbers), queue, items)
    try:
        yield call
    except BaseException as error:
        pen.write("raised" if isinstance(error, Exception) else "cancelled", call)
        raise


def serve(queue: str, seconds: float, **options: Any) -> None:
    """Register a worker that takes `seconds`, and fails a few first attempts."""

    @app.worker(queue, **COMMON, **options)
    async def handle(item: int) -> None:
        with recorded(queue, [item]) as call:
            await asyncio.sleep(seconds)
            if item % 499 == 0 and aioqueue.current_item().attempt == 1:
                raise ValueError("a planned failure")
            pen.write("finished", call)


serve("plain", 0.002, concurrency=50)
serve("children", 0, concurrency=20)
serve("ordered", 0.005, concurrency=50)
serve("tenants", 0.005, key_concurrency=limits.KEY_CONCURRENCY)
serve("capped", 0.01, global_concurrency=limits.GLOBAL_CONCURRENCY)
serve("paced", 0, rate_limit=(limits.STARTS_A_SECOND, 1), concurrency=limits.PACED_CONCURRENCY)


@app.worker("books", batch_size=25, concurrency=4, **COMMON)
def keep_books(items: list[int]) -> None:
    """A thread cannot be cancelled, so only the fence stops a late one from writing twice."""
    with recorded("books", items) as call:
        if not hasattr(local, "connection") or local.connection.closed:
            dsn = os.environ["AIOQUEUE_DSN"]
            local.connection = psycopg.connect(dsn, autocommit=True, application_name=NAME)
        with local.connection.transaction():
            local.connection.execute("insert into aioqueue.books select unnest(%s)", [items])
            time.sleep(0.25)
            aioqueue.complete_sync(connection=local.connection)
            pen.write("finished", call)  # children may start the moment this commits
