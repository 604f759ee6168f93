"""One use of an embedded server: joins it, keeps it running, and stops it if it was the last."""

import logging
import os
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from aioqueue._embedded import locks, server
from aioqueue._embedded.home import Home
from aioqueue._model.errors import AioqueueError, ConfigurationError

logger = logging.getLogger("aioqueue")

_CHECK_EVERY = 0.5


@contextmanager
def hold(directory: str | os.PathLike[str]) -> Iterator[str]:
    """Keep the server in `directory` running for the block, and give its DSN."""
    with ExitStack() as stack:
        try:
            home = Home.claim(directory)
            stack.callback(_leave, home)
            with locks.exclusive(home.gate):
                stack.enter_context(locks.shared(home.holders))
                _ensure_watcher(home)
                server.start(home)
        except OSError as error:
            raise ConfigurationError(
                f"cannot keep an embedded database in {directory} ({error}): "
                "name a directory that this user can write to"
            ) from error
        stack.enter_context(_repairing(home))
        yield home.dsn


def _leave(home: Home) -> None:
    # The watcher would stop it too, but a caller may copy or delete the directory next.
    with suppress(FileNotFoundError), locks.exclusive(home.gate):
        server.stop_if_unused(home)


def _ensure_watcher(home: Home) -> None:
    if locks.is_held(home.watcher):
        return
    script = Path(__file__).with_name("watcher.py")
    with locks.exclusive(home.watcher) as lock, locks.no_fork:
        subprocess.run(
            [*server.DETACHED, sys.executable, "-IS", script, home.path, str(lock)],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            cwd="/",
            pass_fds=[lock],
            start_new_session=True,
        )


@contextmanager
def _repairing(home: Home) -> Iterator[None]:
    """Bring back a server or watcher that is killed during the block."""
    done = threading.Event()

    def repair() -> None:
        reported = False
        while not done.wait(_CHECK_EVERY):
            try:
                home.link()  # /tmp may have been swept
                # Look first: a process that is suspended inside the gate holds up all the others.
                if not (locks.is_held(home.server) and locks.is_held(home.watcher)):
                    with locks.exclusive(home.gate):
                        _ensure_watcher(home)
                        server.start(home)
                reported = False
            except (OSError, AioqueueError) as error:
                if not reported:
                    logger.error("The embedded database cannot be restarted: %s", error)
                reported = True

    thread = threading.Thread(target=repair, name="aioqueue-embedded", daemon=True)
    thread.start()
    try:
        yield
    finally:
        if thread.is_alive() and not sys.is_finalizing():  # forks and exits end it themselves
            done.set()
            thread.join()
