"""Places for tests to write to, which are removed afterwards."""

import asyncio
import atexit
import os
import secrets
import tempfile
import threading
import warnings
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from urllib.parse import urlsplit

from aioqueue._embedded import serve
from aioqueue._model.errors import DatabaseError
from aioqueue._storage.dsn import Address
from aioqueue._storage.pool import Pool

_servers: dict[int, str] = {}
_starting = threading.Lock()


@dataclass(frozen=True)
class Database:
    """Where an isolated app's queues are."""

    dsn: str = field(repr=False)
    schema: str


@contextmanager
def own_database(schema: str) -> Iterator[Database]:
    """A whole database, so a test's own tables go with it and SQL finds the usual schema."""
    server, name = _private_server(), _new_name()
    _execute(server, f"create database {name}")
    try:
        yield Database(server.replace(f"@{urlsplit(server).path}", f"@/{name}", 1), schema)
    finally:
        _execute(server, f"drop database {name} with (force)")


@contextmanager
def own_schema(dsn: str) -> Iterator[Database]:
    name = _new_name()
    with ExitStack() as stack:
        if dsn.startswith("embedded:"):
            dsn = stack.enter_context(serve(dsn.removeprefix("embedded:")))
        _execute(dsn, f"create schema {name}")
        try:
            yield Database(dsn, name)
        finally:
            drop = f"do $$ begin set local lock_timeout = '3s'; drop schema {name} cascade; end $$"
            try:
                _execute(dsn, drop)
            except DatabaseError as error:
                # Raising would hide the test's own error, which is what left a transaction open.
                warnings.warn(
                    f"schema {name} was not dropped; is a transaction still open? {error}",
                    stacklevel=1,
                )


def _new_name() -> str:
    return f"aioqueue_test_{secrets.token_hex(6)}"


def _private_server() -> str:
    """One embedded server for each process, until it exits."""
    with _starting:
        if (pid := os.getpid()) not in _servers:
            with ExitStack() as stack:
                directory = stack.enter_context(tempfile.TemporaryDirectory(prefix="aioqueue-"))
                dsn = stack.enter_context(serve(directory))
                _execute(dsn, "alter system set fsync = off", "select pg_reload_conf()")
                kept = stack.pop_all()
            atexit.register(lambda: kept.close() if os.getpid() == pid else None)
            _servers[pid] = dsn
        return _servers[pid]


def _execute(dsn: str, *statements: str) -> None:
    async def execute() -> None:
        pool = Pool(Address(dsn), 1)
        try:
            for statement in statements:
                await pool.fetch(statement, (), 60)
        finally:
            await pool.close()

    with ThreadPoolExecutor(1) as thread:  # the caller's thread may be running a loop
        thread.submit(asyncio.run, execute()).result()
