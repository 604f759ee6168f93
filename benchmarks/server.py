"""The suite's own Postgres."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from tests.support.postgres import Server

BUFFERS = 65_536  # 512 MB
WAL_FILES = 64
SETTINGS = {
    "fsync": "on",
    "synchronous_commit": "on",
    "shared_buffers": BUFFERS,
    "min_wal_size": f"{WAL_FILES * 16}MB",
    "max_wal_size": "4GB",  # no short trial reaches a checkpoint
}


@contextmanager
def own_server(warm: bool) -> Iterator[str]:
    """Run a durable server, and yield its superuser's DSN."""
    with Server(**SETTINGS) as server:  # type: ignore[no-untyped-call]
        if warm:
            _warm(server)
        yield server.admin_dsn


def _warm(server: Any) -> None:
    """Use each buffer and WAL file once. That costs more than reuse, and one system would pay."""
    server.sql("create unlogged table warm (page text) with (fillfactor = 10)")
    server.sql("insert into warm select repeat('x', 900) from generate_series(1, %s)", [BUFFERS])
    server.sql("drop table warm")
    switch = "perform pg_logical_emit_message(false, 'warm', ''); perform pg_switch_wal()"
    server.sql(f"do $$ begin for _ in 1..{WAL_FILES} loop {switch}; end loop; end $$")
    server.sql("checkpoint")
