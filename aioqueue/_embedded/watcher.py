"""The program that stops a server whose last holder died without doing so.

Its arguments are the home and the descriptor that holds the home's watcher lock.
"""

import os
import sys
import time
from contextlib import suppress
from pathlib import Path
from types import ModuleType


def watch(path: Path, lock: int) -> None:
    """Return once the server is down, or its directory is gone, which Postgres notices itself."""
    from aioqueue._embedded import locks, server
    from aioqueue._embedded.home import Home

    with suppress(FileNotFoundError):
        home = Home(path)
        while os.path.samestat(os.fstat(lock), home.watcher.stat()):
            with locks.exclusive(home.gate):
                if server.stop_if_unused(home):
                    os.close(lock)  # behind the gate, so that no newcomer counts on this watcher
                    return
            time.sleep(0.25)


if __name__ == "__main__":
    # An empty stand-in for the package, whose __init__ would load the driver and the engine.
    package = sys.modules["aioqueue"] = ModuleType("aioqueue")
    package.__path__ = [str(Path(__file__).parents[1])]
    time.sleep(0.25)  # leaves the processor to the server that is starting
    watch(Path(sys.argv[1]), int(sys.argv[2]))
