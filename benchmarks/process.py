"""The harness's end of a driver's process."""

import asyncio
import json
import re
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import Any

import psutil

from benchmarks.errors import BenchmarkError
from benchmarks.systems import ROOT, System


class Process:
    """A running driver. It answers one call at a time."""

    def __init__(self, system: System, child: asyncio.subprocess.Process) -> None:
        self.system = system
        self.child = child
        self.settings: dict[str, Any] = {}

    async def call(self, method: str, *, timeout: float = 120, **arguments: Any) -> Any:
        """Call a method of the driver, and return its result."""
        assert self.child.stdin and self.child.stdout
        self.child.stdin.write(json.dumps([method, arguments]).encode() + b"\n")
        try:
            reply = await asyncio.wait_for(self.child.stdout.readline(), timeout)
        except TimeoutError:
            raise BenchmarkError(f"{self.system.name}: {method} took over {timeout} s") from None
        if not reply:
            raise BenchmarkError(f"{self.system.name}: the driver died in {method}")
        return json.loads(reply)

    def memory(self) -> float:
        """Resident megabytes now."""
        return float(psutil.Process(self.child.pid).memory_info().rss) / 1e6

    def peak_memory(self) -> float | None:
        """The most resident megabytes so far, where the kernel tells."""
        status = Path(f"/proc/{self.child.pid}/status")
        found = status.exists() and re.search(r"VmHWM:\s*(\d+) kB", status.read_text())
        return int(found[1]) * 1024 / 1e6 if found else None


@asynccontextmanager
async def processes(
    system: System, dsn: str, count: int, install: bool = False
) -> AsyncIterator[list[Process]]:
    """Start `count` connected drivers side by side, and kill them afterwards."""
    started: list[Process] = []

    async def connect(process: Process) -> None:
        process.settings = await process.call("open", dsn=dsn, install=install)

    try:
        for _ in range(count):
            child = await asyncio.create_subprocess_exec(
                *system.command,
                stdin=asyncio.subprocess.PIPE,
                stdout=asyncio.subprocess.PIPE,
                cwd=ROOT,
                env=system.environment,
                limit=2**30,
            )
            started.append(Process(system, child))
        await asyncio.gather(*map(connect, started))
        yield started
    finally:
        for process in started:
            with suppress(ProcessLookupError):
                process.child.kill()
        for process in started:
            await process.child.wait()
