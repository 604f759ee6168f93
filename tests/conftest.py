"""The test rig. Every test runs on a real Postgres, which pytest starts on loopback.

AIOQUEUE_POSTGRES_BIN chooses it: a bin directory, or `wheel`. Each xdist worker has its own.

    dsn, schema      an ordinary role, and a new empty schema: all that the role may write to
    admin_dsn        the superuser
    fresh_dsn        a new database, for code that uses the default schema `aioqueue`
    make_app         `make_app(dsn=dsn, **options)`: an App on `schema`, not yet opened
    app              an opened one
    conn, connect    an asyncpg connection; `await connect(dsn=dsn)` for more
    relay            `make_app(relay.dsn)`, then cut(), freeze(), drop_replies(), restore(), delay
    own_server       `make_app(own_server.dsn)`, then stop(), start(), restart(), kill_backends(),
                     replica(), promote()
    pgbouncer        a DSN through PgBouncer in transaction mode
    project          a user's directory: write_app(source), then `await run("cron")`, or
                     spawn("work") and script(source) with `await process.line("text")`

Wait with `await eventually(lambda: ...)` from `tests.support`, never with a sleep.
`tests.support.items` and `tests.support.workers` hold what the suites share.
"""

import asyncio
import itertools
import os

import asyncpg
import pytest

import aioqueue
from aioqueue._embedded.binaries import VARIABLE
from tests.support.pgbouncer import PROGRAM, pooled
from tests.support.postgres import Server
from tests.support.project import Project
from tests.support.relay import Relay

_numbers = itertools.count(1)


def pytest_configure():
    """Keep the developer's own database out of reach, from before tests are imported."""
    for name in list(os.environ):
        if name.startswith(("DATABASE_URL", "AIOQUEUE_", "PG")) and name != VARIABLE:
            del os.environ[name]


@pytest.fixture(scope="session")
def postgres():
    with Server(fsync="off") as server:
        yield server


@pytest.fixture(scope="session")
def dsn(postgres):
    return postgres.dsn


@pytest.fixture(scope="session")
def admin_dsn(postgres):
    return postgres.admin_dsn


@pytest.fixture
def schema(postgres):
    name = f"test_{next(_numbers)}"
    postgres.create_schema(name)
    yield name
    postgres.kill_backends()  # `queue.sync` keeps its own until the app is collected


@pytest.fixture
def fresh_dsn(postgres):
    name = f"test_{next(_numbers)}"
    yield postgres.create_database(name)
    postgres.sql(f"drop database {name} with (force)")


@pytest.fixture
def make_app(dsn, schema):
    def make_app(dsn=dsn, **options):
        return aioqueue.App(dsn, **{"schema": schema} | options)

    return make_app


@pytest.fixture
async def app(make_app):
    app = make_app()
    async with app:
        yield app


@pytest.fixture
async def connect(dsn):
    connections = []

    async def connect(dsn=dsn, **options):
        connections.append(connection := await asyncpg.connect(dsn, **options))
        return connection

    yield connect
    for connection in connections:
        connection.terminate()
    await asyncio.sleep(0)  # the loop closes their sockets on its next turn


@pytest.fixture
async def conn(connect):
    return await connect()


@pytest.fixture
def relay(dsn):
    with Relay(dsn) as relay:
        yield relay


@pytest.fixture
def own_server(schema):
    with Server(fsync="off") as server:
        server.create_schema(schema)
        yield server


@pytest.fixture
def pgbouncer(dsn):
    if PROGRAM is None:
        pytest.skip("PgBouncer is not installed")
    with pooled(dsn) as pooled_dsn:
        yield pooled_dsn


@pytest.fixture
def project(tmp_path, dsn, schema):
    with Project(tmp_path, dsn, schema) as project:
        yield project
