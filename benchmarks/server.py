"""The suite's own Postgres."""

from collections.abc import Iterator
from contextlib import contextmanager

from tests.support.postgres import Server

WAL_FILES = 64
SETTINGS = {
    "fsync": "on",
    "synchronous_commit": "on",
    "shared_buffers": "512MB",
    "min_wal_size": f"{WAL_FILES * 16}MB",
    "max_wal_size": "4GB",  # no short trial reaches a checkpoint
}


@contextmanager
def own_server(warm: bool) -> Iterator[str]:
    """Run a durable server, and yield its superuser's DSN."""
    with Server(**SETTINGS) as server:  # type: ignore[no-untyped-call]
        if warm:
            # Making a WAL file costs more than reusing one, and the first system would pay.
            switch = "perform pg_logical_emit_message(false, 'warm', ''); perform pg_switch_wal()"
            server.sql(f"do $$ begin for _ in 1..{WAL_FILES} loop {switch}; end loop; end $$")
            server.sql("checkpoint")
        yield server.admin_dsn
