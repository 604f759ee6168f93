"""The systems under test, and the environments that peers are installed into."""

import hashlib
import os
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from benchmarks.errors import BenchmarkError

ROOT = Path(__file__).parent.parent
OURS = "aioqueue"
UVLOOP = "uvloop==0.24.0"
PSYCOPG = "psycopg[binary]==3.3.11"


@dataclass(frozen=True)
class System:
    """A queue that has a driver of the same name in `drivers/`."""

    name: str
    packages: tuple[str, ...] = ()
    """What to install, the system itself first."""
    pace: int | None = None
    """Roughly the items it drains in a second. Sizes its runs, and is never reported."""
    rival: bool = False
    """Whether its no-op drain is as long as aioqueue's, however long that takes."""
    language: str = "python"
    min_python: tuple[int, int] = (3, 11)

    @property
    def home(self) -> Path:
        """The peer's environment. Other pins, or another Python, get another one."""
        cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
        digest = hashlib.sha256(repr((self.packages, sys.version)).encode()).hexdigest()
        return cache / "aioqueue-benchmarks" / f"{self.name}-{digest[:8]}"

    @property
    def runtime(self) -> str:
        """The interpreter that runs the driver."""
        if self.language == "node":
            return "node"
        return str(self.home / "bin" / "python") if self.packages else sys.executable

    @property
    def command(self) -> list[str]:
        """Runs the driver, from `ROOT`."""
        if self.language == "node":
            return [self.runtime, f"benchmarks/drivers/{self.name}.mjs"]
        return [self.runtime, "-m", f"benchmarks.drivers.{self.name}"]

    @property
    def environment(self) -> dict[str, str]:
        """The driver's environment variables."""
        if self.language == "node":
            modules = str(self.home / "node_modules")
            return {**os.environ, "NODE_PATH": modules, "NODE_ENV": "production"}
        return dict(os.environ)

    def install(self) -> None:
        """Make the peer's environment, unless it is there."""
        done = self.home / "installed"
        if not self.packages or done.exists():
            return
        print(f"Installing {self.name} into {self.home}", file=sys.stderr)
        shutil.rmtree(self.home, ignore_errors=True)
        self.home.mkdir(parents=True)
        if self.language == "node":
            output("npm", "install", "--ignore-scripts", "--prefix", str(self.home), *self.packages)
        else:
            output(_find_python(self.min_python), "-m", "venv", str(self.home))
            output(self.runtime, "-m", "pip", "install", *self.packages)
        done.touch()


AIOQUEUE = System(OURS)
PEERS = {
    peer.name: peer
    for peer in (
        System(
            "pgqueuer", ("pgqueuer[asyncpg]==1.6.0", "orjson==3.13.0", UVLOOP), 28_000, rival=True
        ),
        System("awa", ("awa-pg==0.6.9", UVLOOP), 8_000),
        System("oban", ("oban==0.7.0", PSYCOPG, UVLOOP), 5_500, min_python=(3, 12)),
        System("procrastinate", ("procrastinate==3.10.0", PSYCOPG, UVLOOP), 1_500),
        System("graphile", ("graphile-worker@0.17.3",), 60_000, rival=True, language="node"),
    )
}


def output(*command: str) -> str:
    """Run a command in `ROOT`, and return what it printed."""
    try:
        ran = subprocess.run(command, capture_output=True, text=True, check=True, cwd=ROOT)
    except FileNotFoundError:
        raise BenchmarkError(f"{command[0]} is not installed") from None
    except subprocess.CalledProcessError as error:
        raise BenchmarkError(f"{' '.join(command)} failed: {error.stderr.strip()}") from None
    return ran.stdout.strip()


def _find_python(minimum: tuple[int, int]) -> str:
    if sys.version_info >= minimum:
        return sys.executable
    for minor in range(minimum[1] + 6, minimum[1] - 1, -1):
        name = f"python3.{minor}"
        # pyenv puts a shim on PATH that fails unless its version is selected.
        for command in (
            (name, "-c", "import sys; print(sys.executable)"),
            ("pyenv", "whence", "--path", name),
        ):
            try:
                return output(*command).splitlines()[-1]
            except BenchmarkError:
                continue
    raise BenchmarkError(f"it needs Python 3.{minimum[1]} or later, and none is on PATH")
