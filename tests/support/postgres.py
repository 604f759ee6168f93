"""A throwaway Postgres on loopback TCP."""

import secrets
import shutil
import signal
import tempfile
from pathlib import Path

import psycopg
from psycopg.sql import SQL, Identifier

from aioqueue._embedded import account, cluster
from aioqueue._embedded.binaries import find_binaries
from tests.support.addresses import HOST, free_port
from tests.support.waiting import wait_until

ROLE = "app"
_STOP_SIGNALS = {"smart": signal.SIGTERM, "fast": signal.SIGINT, "immediate": signal.SIGQUIT}


class Server:
    """`with Server(fsync="off") as server:` runs one with those settings, then deletes it.

    `dsn` is for a role that owns the schema `aioqueue` and may create nothing outside it;
    `admin_dsn` is the superuser's. Changes to `settings` apply at the next start. Methods block.
    """

    def __init__(self, **settings):
        self.settings = {"max_connections": 300, **settings}
        self.binaries = find_binaries()
        self.port = free_port()
        self.password = secrets.token_hex(12)
        self._admin_password = secrets.token_hex(12)
        self._directory = Path(tempfile.mkdtemp(prefix="aioqueue-test-"))
        self.data = self._directory / "data"
        self.log = self._directory / "postgres.log"
        self._process = None
        self._replicas = []

    @property
    def dsn(self):
        return self._dsn(ROLE, self.password)

    @property
    def admin_dsn(self):
        return self._dsn("postgres", self._admin_password)

    @property
    def pid(self):
        return self._process.pid

    def __enter__(self):
        try:
            self._create()
        except BaseException:
            self.close()
            raise
        return self

    def __exit__(self, *_):
        self.close()

    def close(self):
        """Stop this server and its replicas, and delete their files."""
        for replica in self._replicas:
            replica.close()
        self.stop()
        shutil.rmtree(self._directory, ignore_errors=True)

    def start(self):
        """Start, unless running, and wait until connections are taken."""
        if self._process:
            return
        fixed = {"listen_addresses": HOST, "port": self.port, "unix_socket_directories": ""}
        flags = [f"--{name}={value}" for name, value in (fixed | self.settings).items()]
        process = self._process = self._spawn("postgres", "-D", self.data, *flags)

        def ready():
            if process.poll() is not None:
                self._process = None
                raise cluster.failure("did not start", self.log)
            state = cluster.pid_file(self.data)
            return state.get("pid") == str(process.pid) and state.get("status") == "ready"

        wait_until(ready, timeout=120)

    def stop(self, mode="immediate"):
        """Stop as `pg_ctl stop -m MODE` does; "immediate" is a crash."""
        if self._process:
            self._process.send_signal(_STOP_SIGNALS[mode])
            self._process.wait()
            self._process = None

    def restart(self, mode="immediate", **settings):
        self.stop(mode)
        self.settings |= settings
        self.start()

    def sql(self, query, params=None, *, database="postgres"):
        """Run `query` as the superuser, and return its rows."""
        with psycopg.connect(self.admin_dsn, dbname=database, autocommit=True) as connection:
            cursor = connection.execute(query, params)
            return cursor.fetchall() if cursor.description else []

    def create_schema(self, name, *, database="postgres"):
        """An empty schema that the ordinary role owns."""
        query = SQL("create schema {} authorization {}").format(Identifier(name), Identifier(ROLE))
        self.sql(query, database=database)

    def create_database(self, name):
        """The ordinary role's DSN for a new database, with an empty schema `aioqueue`."""
        self.sql(SQL("create database {}").format(Identifier(name)))
        self._prepare(name)
        return self._dsn(ROLE, self.password, name)

    def kill_backends(self):
        """End every client's connection, and return how many there were."""
        query = """select pg_terminate_backend(pid) from pg_stat_activity
                   where backend_type = 'client backend' and pid <> pg_backend_pid()"""
        return len(self.sql(query))

    def replica(self, **settings):
        """A running streaming replica, which is closed with this server."""
        replica = Server(**self.settings | settings)
        replica.password, replica._admin_password = self.password, self._admin_password
        self._replicas.append(replica)
        account.make_directory(replica.data)
        flags = ["--write-recovery-conf", "--checkpoint=fast", "--no-sync"]
        if replica._spawn("pg_basebackup", "-d", self.admin_dsn, "-D", replica.data, *flags).wait():
            raise cluster.failure("could not be copied", replica.log)
        replica.start()
        return replica

    def catch_up(self, primary):
        """Wait until this replica has all that `primary` has committed."""
        [(position,)] = primary.sql("select pg_current_wal_flush_lsn()::text")
        query = "select pg_last_wal_replay_lsn() >= %s::pg_lsn"
        wait_until(lambda: self.sql(query, [position]) == [(True,)])

    def promote(self):
        """Make this replica writable."""
        assert self.sql("select pg_promote()") == [(True,)]

    def _create(self):
        password_file = self._directory / "password"
        password_file.write_text(self._admin_password)
        flags = ["--no-sync", "--auth=scram-sha-256", f"--pwfile={password_file}"]
        cluster.create(self.binaries, self.data, self.log, flags)
        self.start()
        self.sql(f"create role {ROLE} login password '{self.password}'")
        self._prepare("postgres")

    def _prepare(self, database):
        self.sql("revoke create on schema public from public", database=database)  # Postgres 14
        self.create_schema("aioqueue", database=database)

    def _dsn(self, user, password, database="postgres"):
        return f"postgresql://{user}:{password}@{HOST}:{self.port}/{database}"

    def _spawn(self, program, *args):
        with self.log.open("ab") as log:
            return account.spawn([self.binaries / program, *args], stdout=log, stderr=log)
