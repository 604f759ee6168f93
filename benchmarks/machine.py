"""The hardware and versions that figures come from. Nothing here names a host or a path."""

import platform
import re
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path
from typing import Any

import psutil

from benchmarks.errors import BenchmarkError
from benchmarks.lab import Lab
from benchmarks.systems import System, output

_SETTINGS = "server_version fsync synchronous_commit autovacuum shared_buffers max_wal_size"


async def describe(lab: Lab) -> dict[str, Any]:
    """What a reader needs to repeat a run."""
    show = lab.server.connection.fetchval
    return {
        "hardware": {
            "cpu": _cpu_model(),
            "cores": psutil.cpu_count(),
            "memory_gb": round(psutil.virtual_memory().total / 2**30),
            "system": f"{platform.system()} {platform.machine()}",
            "load_at_start": round(psutil.getloadavg()[0], 2),
        },
        "postgres": {name: await show(f"show {name}") for name in _SETTINGS.split()},
        "versions": {system.name: _versions(system) for system in lab.systems},
    }


def _cpu_model() -> str:
    with suppress(OSError):
        if found := re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text()):
            return found[1]
    return platform.processor() or platform.machine()


def _versions(system: System) -> list[str]:
    packages = list(system.packages)
    if not packages:
        packages = [f"{name}=={version(name)}" for name in ("aioqueue", "asyncpg", "uvloop")]
        with suppress(BenchmarkError):
            packages.append(f"commit {output('git', 'describe', '--always', '--dirty')}")
    return [*packages, f"{system.language} {output(system.runtime, '--version').split()[-1]}"]
