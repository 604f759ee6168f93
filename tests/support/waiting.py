"""Waiting for a condition instead of for a time."""

import asyncio
import inspect
import time

PATIENCE = 30


async def eventually(predicate, timeout=PATIENCE):
    """Return the first true value of `predicate()`, which may be awaitable."""
    pauses = _pauses(predicate, timeout)
    while True:
        value = predicate()
        if inspect.isawaitable(value):
            value = await value
        if value:
            return value
        await asyncio.sleep(next(pauses))


def wait_until(predicate, timeout=PATIENCE):
    """`eventually` for code with no event loop."""
    pauses = _pauses(predicate, timeout)
    while True:
        if value := predicate():
            return value
        time.sleep(next(pauses))


def _pauses(predicate, timeout):
    began = time.monotonic()
    while (waited := time.monotonic() - began) < timeout:
        yield min(0.005 + waited / 20, 0.1)
    raise AssertionError(f"{predicate} was still false after {timeout} s")
