"""Starts and stops the server of a home. Callers hold its gate."""

import os
import signal
import socket
import struct
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from aioqueue._embedded import account, cluster, locks
from aioqueue._embedded.binaries import find_binaries
from aioqueue._embedded.home import Home
from aioqueue._model.errors import ConfigurationError

# Leaves the program to init, so that it is no child for the user's process to reap or wait for.
DETACHED = ("/bin/sh", "-c", '"$@" &', "sh")

_PATIENCE = 120  # seconds; recovery after a crash replays up to a gigabyte of WAL
_SETTINGS = (
    "listen_addresses=",
    "port=5432",
    "unix_socket_directories=.",
    "unix_socket_permissions=0700",
    "fsync=on",
    "log_checkpoints=off",
    "log_error_verbosity=terse",  # details and statements may quote payloads
    "log_min_error_statement=panic",
)


def start(home: Home) -> None:
    """Return once the server takes connections, whatever state it was left in."""
    home.link()
    launched = False
    for _ in _polls():
        if locks.is_held(home.server):
            if _is_ready(home):
                return
        elif launched:
            break
        else:
            _launch(home)
            launched = True
    raise cluster.failure("did not start", home.log)


def stop_if_unused(home: Home) -> bool:
    """Shut the server down cleanly unless somebody holds it. Says whether it is down."""
    if locks.is_held(home.holders):
        return False
    pid = None
    for _ in _polls():
        if not locks.is_held(home.server):
            home.unlink()
            return True
        if pid is None:
            home.link()
            with suppress(OSError):  # it is still starting, or already going
                pid = _pid(home)
                if pid == 0:  # in another container, whose watcher will see to it
                    break
                os.kill(pid, signal.SIGINT)
    return False


def _polls() -> Iterator[None]:
    began = time.monotonic()
    while (waited := time.monotonic() - began) < _PATIENCE:
        yield
        time.sleep(min(0.002 + waited / 50, 0.1))


def _launch(home: Home) -> None:
    exists = home.data.exists()
    binaries = find_binaries(_major(home) if exists else None)
    account.admit(home.path)
    with locks.exclusive(home.server) as lock:
        apart = {"pass_fds": [lock], "start_new_session": True}  # out of reach of Ctrl+C
        if not exists:
            cluster.create(binaries, home.data, home.log, flags=(), **apart)
        # The lock proves that our last server is gone; Postgres would be fooled by a reused pid.
        # One that was started by hand has its socket elsewhere, and keeps its files.
        if cluster.pid_file(home.data).get("sockets", "") in (".", ""):
            (home.data / "postmaster.pid").unlink(missing_ok=True)
        home.socket.with_name(f"{home.socket.name}.lock").unlink(missing_ok=True)

        home.log.replace(home.log.with_suffix(".log.1"))
        with home.log.open("ab") as log:
            command = [*DETACHED, str(binaries / "postgres"), "-D", str(home.data)]
            command += [f"--{setting}" for setting in _SETTINGS]
            account.spawn(command, stdout=log, stderr=log, **apart).wait()


def _major(home: Home) -> int:
    try:
        return int((home.data / "PG_VERSION").read_text())
    except (FileNotFoundError, ValueError):
        raise ConfigurationError(
            f"{home.path}/data has no valid PG_VERSION: restore it, or use a new directory"
        ) from None


@contextmanager
def _connection(home: Home) -> Iterator[socket.socket]:
    with socket.socket(socket.AF_UNIX) as connection:
        connection.settimeout(5)
        connection.connect(str(home.socket))
        yield connection


def _is_ready(home: Home) -> bool:
    if cluster.pid_file(home.data).get("status") != "ready":
        return False
    # The file still says so after a crash, so log in as well.
    hello = b"\0\3\0\0user\0postgres\0\0"
    try:
        with _connection(home) as connection:
            connection.sendall(struct.pack("!i", 4 + len(hello)) + hello)
            reply = connection.recv(1024)
    except OSError:
        return False
    return bool(reply) and b"C57P03\0" not in reply  # cannot_connect_now


def _pid(home: Home) -> int:
    """The pid of whoever listens on the socket, so that no other process is ever signalled."""
    with _connection(home) as connection:
        if sys.platform == "linux":
            peer = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
            return int(struct.unpack("3i", peer)[0])
        return int(cluster.pid_file(home.data).get("pid", 0))
