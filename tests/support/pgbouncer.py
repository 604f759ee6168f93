"""PgBouncer in transaction mode, in front of a test server."""

import shutil
import tempfile
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import urlsplit

from aioqueue._embedded import account
from tests.support.addresses import HOST, free_port, is_listening, through
from tests.support.waiting import wait_until

PROGRAM = shutil.which("pgbouncer") or shutil.which("pgbouncer", path="/usr/sbin")


@contextmanager
def pooled(dsn, **settings):
    """Run PgBouncer for the block, and give the DSN that goes through it."""
    target, port = urlsplit(dsn), free_port()
    with tempfile.TemporaryDirectory(prefix="aioqueue-test-") as directory:
        files = Path(directory, "pgbouncer")
        account.make_directory(files)
        users, config, log = files / "users", files / "pgbouncer.ini", files / "log"
        users.write_text(f'"{target.username}" "{target.password}"\n')
        settings = {
            "listen_addr": HOST,
            "listen_port": port,
            "unix_socket_dir": "",
            "auth_type": "scram-sha-256",
            "auth_file": users,
            "pool_mode": "transaction",
            "default_pool_size": 5,
            "server_round_robin": 1,  # so that relying on session state fails at once
        } | settings
        lines = ["[databases]", f"* = host={target.hostname} port={target.port}", "[pgbouncer]"]
        lines += [f"{name} = {value}" for name, value in settings.items()]
        config.write_text("\n".join(lines) + "\n")
        with log.open("wb") as output:
            process = account.spawn([PROGRAM, config], stdout=output, stderr=output)
        try:
            wait_until(lambda: process.poll() is not None or is_listening(port))
            assert process.poll() is None, log.read_text()
            yield through(dsn, port)
        finally:
            process.kill()
            process.wait()
