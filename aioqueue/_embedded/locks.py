"""File locks. The kernel frees them when their last owner dies, so none is ever stale."""

import fcntl
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

no_fork = threading.RLock()
"""While this is held, no other thread forks."""

_private: set[int] = set()


def _close_in_child() -> None:
    while _private:
        os.close(_private.pop())
    no_fork.release()


os.register_at_fork(
    before=no_fork.acquire, after_in_parent=no_fork.release, after_in_child=_close_in_child
)


@contextmanager
def exclusive(path: Path, *, wait: bool = True) -> Iterator[int]:
    """Lock `path`. Forks do not inherit the lock; a program given the descriptor keeps it."""
    with no_fork:
        descriptor = os.open(path, os.O_RDWR)
        _private.add(descriptor)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
        yield descriptor
    finally:
        with no_fork:
            _private.remove(descriptor)
            os.close(descriptor)


@contextmanager
def shared(path: Path) -> Iterator[None]:
    """Share the lock on `path`. A fork has a share too, until it leaves the block or exits."""
    with path.open("rb") as file:
        fcntl.flock(file, fcntl.LOCK_SH)
        yield


def is_held(path: Path) -> bool:
    """Whether anybody has a lock on `path`. Two that ask at once may see each other."""
    try:
        with exclusive(path, wait=False) as descriptor:
            fcntl.flock(descriptor, fcntl.LOCK_UN)  # a child about to exec has a copy of it
            return False
    except BlockingIOError:
        return True
