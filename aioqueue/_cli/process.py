"""The life of the process: its event loop, and an exit that nothing can hold up."""

import asyncio
import os
import sys
import threading
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import NoReturn

from aioqueue._cli.mistakes import INTERRUPTED, explain
from aioqueue._cli.output import note

_LEFTOVER_SECONDS = 1

before_abrupt_exit: list[Callable[[], object]] = []


def run(body: Awaitable[int | None]) -> int:
    """Like `asyncio.run`, but a task or thread that will not end cannot keep the process alive."""
    loop = _new_loop()
    asyncio.set_event_loop(loop)
    try:
        code = loop.run_until_complete(body) or 0
    except KeyboardInterrupt:
        code = INTERRUPTED
    except Exception as error:
        code = explain(error)
    closing = loop.create_task(_close(asyncio.all_tasks(loop)))
    loop.run_until_complete(asyncio.wait([closing], timeout=_LEFTOVER_SECONDS))
    if not closing.done():
        exit_abruptly(code)
    loop.close()
    return code


def exit_abruptly(code: int, reason: str | None = None) -> NoReturn:
    def last_words() -> None:
        for step in before_abrupt_exit:
            step()
        with suppress(OSError, ValueError):
            if reason:
                note(reason)
            sys.stdout.flush()

    # In a thread, because whatever is stuck may hold a lock that these need.
    thread = threading.Thread(target=last_words, daemon=True)
    thread.start()
    thread.join(0.5)
    os._exit(code)


def _new_loop() -> asyncio.AbstractEventLoop:
    try:
        import uvloop
    except ImportError:
        return asyncio.new_event_loop()
    return uvloop.new_event_loop()


async def _close(tasks: set[asyncio.Task[object]]) -> None:
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)
    loop = asyncio.get_running_loop()
    await loop.shutdown_asyncgens()
    await loop.shutdown_default_executor()
