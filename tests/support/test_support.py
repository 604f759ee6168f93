"""The rig's faults are real, or the tests that rely on them would prove nothing."""

import asyncio
import time

import asyncpg
import pytest

from tests.support import eventually

BROKEN = (OSError, asyncpg.PostgresError, asyncpg.InterfaceError)


async def test_the_role_may_write_to_its_schema_only(conn, schema):
    await conn.execute(f"create table {schema}.t ()")
    for statement in "create schema other", "create table public.t ()":
        with pytest.raises(asyncpg.InsufficientPrivilegeError):
            await conn.execute(statement)


async def test_a_fresh_database_has_the_default_schema(connect, fresh_dsn):
    conn = await connect(fresh_dsn)
    assert await conn.execute("create table aioqueue.t ()") == "CREATE TABLE"


async def test_a_cut_relay_breaks_old_and_new_connections(relay, connect):
    conn = await connect(relay.dsn)
    relay.cut()
    await eventually(conn.is_closed)
    with pytest.raises(BROKEN):
        await connect(relay.dsn)
    relay.restore()
    assert await (await connect(relay.dsn)).fetchval("select 1") == 1


async def test_a_frozen_relay_delivers_later(relay, connect):
    conn = await connect(relay.dsn)
    relay.freeze()
    query = asyncio.create_task(conn.fetchval("select 1"))
    assert not (await asyncio.wait([query], timeout=0.1))[0]
    relay.restore()
    assert await query == 1


async def test_a_write_commits_though_its_reply_is_dropped(relay, connect, conn, schema):
    relayed = await connect(relay.dsn)
    relay.drop_replies()
    write = asyncio.create_task(relayed.execute(f"create table {schema}.t ()"))
    await eventually(lambda: relay.dropped)
    assert await conn.fetchval(f"select to_regclass('{schema}.t')")
    relay.restore()
    with pytest.raises(BROKEN):
        await write


async def test_the_relay_adds_delay_and_notices_a_close(relay, connect):
    conn = await connect(relay.dsn)
    relay.delay = 0.05
    began = time.monotonic()
    await conn.execute("select")
    assert time.monotonic() - began > 0.09
    conn.terminate()
    await eventually(lambda: relay.connections == 0)


async def test_a_server_crashes_and_fails_over(own_server, connect, schema):
    own_server.restart(work_mem="5MB")
    conn = await connect(own_server.dsn)
    assert await conn.fetchval("show work_mem") == "5MB"
    replica = own_server.replica()
    await conn.execute(f"create table {schema}.t (n int)")
    replica.catch_up(own_server)
    assert own_server.kill_backends() >= 1
    await eventually(conn.is_closed)
    own_server.stop()
    replica.promote()
    conn = await connect(replica.dsn)
    assert await conn.execute(f"insert into {schema}.t values (1)") == "INSERT 0 1"


async def test_pgbouncer_shares_a_backend(pgbouncer, connect):
    clients = [await connect(pgbouncer, statement_cache_size=0) for _ in range(8)]
    backends = {await client.fetchval("select pg_backend_pid()") for client in clients}
    assert len(backends) < len(clients)


async def test_a_process_is_read_line_by_line(project):
    process = project.script("print('a'); print(input()); print('c')", input="b\n")
    assert await process.line("b") == "b"
    assert await process.line() == "c"
    with pytest.raises(AssertionError, match="did not print 'a'"):
        await process.line("a")
