"""`work --processes`: a parent that keeps its children running, and a child's line to it.

Each child shares a socket with the parent. The child writes its metrics port to it once it is
working, and an empty line for each heartbeat. It stops when the socket closes, which also happens
if the parent is killed. As the parent sends no signals, one that goes to the whole process group
still counts as a child's first.
"""

import asyncio
import logging
import os
import selectors
import signal
import socket
import subprocess
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from time import monotonic, time

import click

from aioqueue._cli import process
from aioqueue._cli.stop import CLOSING_SECONDS, Stop

log = logging.getLogger("aioqueue")

_VARIABLE = "AIOQUEUE_PARENT_FD"
_FAILED_RESTARTS = 3
_LONGEST_PAUSE = 30


class Parent:
    """The parent, as a child sees it."""

    def __init__(self, descriptor: int) -> None:
        os.set_inheritable(descriptor, False)
        self._descriptor = descriptor

    @classmethod
    def find(cls) -> "Parent | None":
        descriptor = os.environ.pop(_VARIABLE, None)
        return cls(int(descriptor)) if descriptor else None

    def tell_working(self, metrics_port: int) -> None:
        with suppress(OSError):
            os.write(self._descriptor, b"%d\n" % metrics_port)

    def tell_alive(self) -> None:
        # A parent that has stopped reading must not hold up the child.
        with suppress(OSError), selectors.PollSelector() as selector:
            selector.register(self._descriptor, selectors.EVENT_WRITE)
            if selector.select(0):
                os.write(self._descriptor, b"\n")

    def on_gone(self, callback: Callable[[], None]) -> None:
        def follow() -> None:
            with suppress(OSError):
                os.read(self._descriptor, 1)
            callback()

        threading.Thread(target=follow, name="aioqueue-parent", daemon=True).start()


class Supervisor:
    """Runs this same command in `count` children until `stop`."""

    CLOSING_SECONDS = CLOSING_SECONDS + 2

    def __init__(self, count: int, stop: Stop) -> None:
        self.ports: dict[int, int] = {}
        """For each working child, by number, where it serves metrics."""
        self._numbers = range(1, count + 1)
        self._stop = stop
        self._on_working: Callable[[], None] | None = None
        self._children: set[asyncio.subprocess.Process] = set()
        self._failure: str | None = None
        self._heard: dict[int, float] = {}

    def last_alive(self) -> float:
        """When the child that has been silent longest was started or last heard from."""
        return min(self._heard.values(), default=time())

    async def run(self, on_working: Callable[[], None]) -> None:
        """Calls `on_working` when first they all work."""
        self._on_working = on_working
        process.before_abrupt_exit.insert(0, self._kill)
        await asyncio.gather(*map(self._keep_one, self._numbers))
        if self._failure:
            raise click.ClickException(self._failure)

    async def _keep_one(self, number: int) -> None:
        tries_left, pause = 1, 0.25
        while not self._stop.is_set():
            began = monotonic()
            pid, code, worked = await self._run_child(number)
            how = f"died of signal {-code}" if code < 0 else f"exited with code {code}"
            if self._stop.is_set():
                if code and worked:
                    self._failure = self._failure or f"worker process {pid} {how} while stopping"
                return
            tries_left = _FAILED_RESTARTS if worked else tries_left - 1
            if not tries_left:
                self._failure = f"a worker process cannot start: it {how}"
                self._stop.request()
                return
            pause = 0.5 if monotonic() - began > _LONGEST_PAUSE else min(2 * pause, _LONGEST_PAUSE)
            log.error("worker process %d %s; starting another in %g s", pid, how, pause)
            with suppress(TimeoutError):
                await asyncio.wait_for(self._stop.wait(), pause)

    async def _run_child(self, number: int) -> tuple[int, int, bool]:
        """Returns its pid, its exit code, and whether it got as far as working."""
        ours, theirs = socket.socketpair()
        with theirs:
            child = await asyncio.create_subprocess_exec(
                *(sys.executable, *sys.orig_argv[1:]),
                env=os.environ | {_VARIABLE: str(theirs.fileno())},
                stdin=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
            )
        self._children.add(child)
        reader, writer = await asyncio.open_connection(sock=ours)

        async def hang_up() -> None:
            await self._stop.wait()
            writer.write_eof()

        async def hear() -> bytes:
            """The next line that is not a heartbeat; empty once the child is gone."""
            while (line := await reader.readline()) == b"\n":
                self._heard[number] = time()
            return line

        self._heard[number] = time()
        tasks: list[asyncio.Task[object]] = [asyncio.create_task(hang_up())]
        try:
            if port := await hear():
                tasks.append(asyncio.create_task(hear()))
                self.ports[number] = int(port)
                if self._on_working and len(self.ports) == len(self._numbers):
                    self._on_working()
                    self._on_working = None
            return child.pid, await child.wait(), bool(port)
        finally:
            for task in tasks:
                task.cancel()
            del self._heard[number]
            writer.close()
            self._children.discard(child)
            self.ports.pop(number, None)

    def _kill(self) -> None:
        for child in list(self._children):
            with suppress(ProcessLookupError):
                os.kill(child.pid, signal.SIGKILL)
