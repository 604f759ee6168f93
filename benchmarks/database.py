"""Scratch databases, and what Postgres spends in them."""

import secrets
import sys
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from urllib.parse import parse_qsl, urlencode, urlsplit

import asyncpg
import psutil


@dataclass
class Cost:
    """Postgres's CPU seconds (unknown for a server elsewhere), bytes of WAL, and writes."""

    cpu: float | None
    wal: int
    transactions: int

    def __sub__(self, earlier: "Cost") -> "Cost":
        cpu = None if self.cpu is None or earlier.cpu is None else self.cpu - earlier.cpu
        return Cost(cpu, self.wal - earlier.wal, self.transactions - earlier.transactions)


class Database:
    """One database, and the harness's own connection to it."""

    def __init__(self, dsn: str, connection: "asyncpg.Connection") -> None:
        self.dsn = dsn
        self.connection = connection

    @classmethod
    @asynccontextmanager
    async def open(cls, dsn: str) -> AsyncIterator["Database"]:
        """Connect to the database at `dsn`."""
        connection = await asyncpg.connect(dsn)
        try:
            yield cls(dsn, connection)
        finally:
            connection.terminate()

    @asynccontextmanager
    async def scratch(self, template: str = "template0") -> AsyncIterator[tuple[str, str]]:
        """Create a database on this server, and drop it afterwards. Yields its name and DSN."""
        name = f"aioqueue_bench_{secrets.token_hex(6)}"
        url = urlsplit(self.dsn)
        query = urlencode([pair for pair in parse_qsl(url.query) if pair[0] != "dbname"])
        try:
            await self._run_apart(f"create database {name} template {template}")
            yield name, f"{url.scheme}://{url.netloc}/{name}{'?' if query else ''}{query}"
        finally:
            try:
                await self._run_apart(f"drop database if exists {name} with (force)")
            except (OSError, asyncpg.PostgresError) as error:  # Ctrl-C stops our own server too
                print(f"The database {name} was not dropped: {error}", file=sys.stderr)

    async def _run_apart(self, statement: str) -> None:
        async with self.open(self.dsn) as apart:
            await apart.connection.execute(statement)

    async def analyze(self) -> None:
        """Give the planner the statistics that autovacuum would, had the backlog built up."""
        tables = await self.connection.fetchval(
            "select string_agg(relid::regclass::text, ', ') from pg_stat_user_tables"
            " where pg_relation_size(relid) > 65536"
        )
        if tables:
            await self.connection.execute(f"analyze {tables}")

    @asynccontextmanager
    async def snapshot(self) -> AsyncIterator[None]:
        """Keep a REPEATABLE READ snapshot open, so that no dead row can be removed."""
        async with self.open(self.dsn) as reader:
            await reader.connection.execute("begin isolation level repeatable read; select 1")
            yield
            await reader.connection.execute("commit")  # fails if the snapshot did not last

    async def sizes(self) -> tuple[float, float]:
        """Megabytes of tables, and of indexes."""
        [(tables, indexes)] = await self.connection.fetch(
            "select sum(pg_table_size(relid)), sum(pg_indexes_size(relid)) from pg_stat_user_tables"
        )
        return float(tables) / 1e6, float(indexes) / 1e6

    async def clients(self) -> list[int]:
        """The process ids of the other connections to this database."""
        rows = await self.connection.fetch(
            "select pid from pg_stat_activity where datname = current_database()"
            " and backend_type = 'client backend' and pid <> pg_backend_pid()"
        )
        return [pid for (pid,) in rows]

    async def cost(self, pids: list[int] | None = None) -> Cost:
        """What the whole server has spent so far. With `pids`, the CPU is those backends'."""
        [(wal, transactions)] = await self.connection.fetch(
            "select (pg_current_wal_insert_lsn() - '0/0')::bigint,"
            " pg_snapshot_xmax(pg_current_snapshot())::text::bigint"
        )
        if (server := await self._postmaster()) is None:
            return Cost(None, wal, transactions)
        family = [server, *server.children()]
        cpu = _cpu(each for each in family if pids is None or each.pid in pids)
        return Cost(cpu, wal, transactions)

    async def _postmaster(self) -> psutil.Process | None:
        [(pid, started)] = await self.connection.fetch(
            "select pid, backend_start from pg_stat_activity where pid = pg_backend_pid()"
        )
        with suppress(psutil.Error):
            backend = psutil.Process(pid)
            # A remote backend's id may belong to any process here.
            same_age = abs(backend.create_time() - started.timestamp()) < 5
            if same_age and backend.name().startswith("post"):
                return backend.parent()
        return None


def _cpu(processes: Iterable[psutil.Process]) -> float:
    total = 0.0
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            total += sum(process.cpu_times()[:4])  # its own, and that of children that ended
    return total
