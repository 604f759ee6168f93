"""`work --heartbeat-file`: a sign of life that stops when an event loop hangs."""

import asyncio
import logging
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import click

log = logging.getLogger("aioqueue")


@contextmanager
def every_second(beat: Callable[[], None]) -> Iterator[None]:
    """Call `beat` from the event loop, for as long as that turns."""

    async def repeat() -> None:
        while True:
            await asyncio.sleep(1)
            beat()

    task = asyncio.create_task(repeat())
    try:
        yield
    finally:
        task.cancel()


@contextmanager
def heartbeat_file(path: Path, last_alive: Callable[[], float]) -> Iterator[None]:
    """Keep the file's modification time at `last_alive()`."""
    failing = False

    def touch() -> None:
        if not path.exists():  # temporary directories get cleaned
            path.touch()
        moment = last_alive()
        os.utime(path, (moment, moment))

    def beat() -> None:
        nonlocal failing
        try:
            touch()
        except OSError as error:
            if not failing:
                log.warning("cannot write the heartbeat file: %s", error)
            failing = True
        else:
            failing = False

    try:
        touch()
    except OSError as error:
        raise click.ClickException(f"cannot write --heartbeat-file: {error}") from None
    with every_second(beat):
        yield
