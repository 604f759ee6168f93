"""`create_item` in SQL."""

import subprocess
from datetime import UTC, datetime

import asyncpg
import pytest

from tests.support.docs import code


@pytest.fixture
def create(app, conn, schema):
    return lambda arguments: conn.fetchval(f"select {schema}.create_item({arguments})")


def documented(heading, schema):
    """The first SQL example under a heading of the reference."""
    return code("docs/reference/sql.md", "sql", heading).replace("aioqueue", schema)


@pytest.mark.parametrize(
    ("sql", "value"),
    [
        ("""'{"a": 1}'""", {"a": 1}),
        ("""'{"a": 1}'::json""", {"a": 1}),
        ("jsonb_build_object('a', 1)", {"a": 1}),
        ("""'"text"'::varchar""", "text"),
        ("to_json('text'::text)", "text"),
        ("'null'", None),
        ("7", 7),
        ("array[1, 2]", [1, 2]),
        ("(select r from (select 1 as id, true as ok) r)", {"id": 1, "ok": True}),
    ],
)
async def test_payloads(app, create, sql, value):
    assert (await app.get_item(await create(f"'q', {sql}"))).data == value


async def test_options(app, create):
    timed = await create("'q', 1, run_at => '2100-01-01Z', priority => 4, key => 'k'")
    item = await app.get_item(timed)
    assert (item.run_at, item.priority, item.key) == (datetime(2100, 1, 1, tzinfo=UTC), 4, "k")
    assert (await app.get_item(await create(f"'q', 1, after => array[{timed}]"))).waiting_for == 1

    twin = await create("'q', 1, unique_key => 'u', delay => '1 hour'")
    for data, rule, kept, hours in [(2, "keep", 1, 1), (3, "replace", 3, 1), (4, "debounce", 4, 2)]:
        options = f"unique_key => 'u', delay => '2 hours', on_duplicate => '{rule}'"
        assert await create(f"'q', {data}, {options}") == twin
        item = await app.get_item(twin)
        assert item.data == kept
        assert round((item.run_at - item.created_at).total_seconds() / 3600) == hours


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("'q', 'not json'", "invalid input syntax for type json"),
        ("'q', null", "data must be JSON"),
        ("'q', to_json(repeat('x', 16777216))", "at most 16 MiB"),
        ("'', 1", "queue name"),
        ("null, 1", "queue name"),
        ("'q', 1, priority => 5", "priority"),
        ("'q', 1, delay => '1s', run_at => now()", "not both"),
        ("'q', 1, run_at => 'infinity'", "finite"),
        ("'q', 1, key => repeat('k', 2001)", "2000 bytes"),
        ("'q', 1, unique_key => 'u', on_duplicate => 'drop'", "on_duplicate"),
    ],
)
async def test_bad_arguments_are_named(create, arguments, message):
    with pytest.raises(asyncpg.DataError, match=message):
        await create(arguments)


async def test_from_psql(app, postgres, dsn, schema):
    if not (psql := postgres.binaries / "psql").exists():
        pytest.skip("this Postgres has no psql")
    script = documented("create_item", schema)
    command = [psql, "-XAtq", "-v", "ON_ERROR_STOP=1", dsn]
    done = subprocess.run(command, input=script, text=True, capture_output=True, check=True)
    items = await app.queue("mail").items()
    assert [str(item.id) for item in items] == done.stdout.split()
    assert [item.state for item in items] == ["ready", "delayed"]


async def test_a_trigger_feeds_a_worker(app, conn, schema):
    await conn.execute(f"set search_path = {schema}; create table stores (id int, listed bool)")
    await conn.execute(documented("From a trigger", schema))
    seen = []
    app.worker("store_listing")(lambda data: seen.append(data))
    await conn.execute("begin; insert into stores values (1, true); rollback")
    await conn.execute("insert into stores values (7, true); update stores set listed = false")
    await app.run("store_listing")
    assert seen == [{"id": 7, "listed": True}, {"id": 7, "listed": False}]


async def test_another_role_with_the_documented_grants(
    app, make_app, postgres, dsn, conn, connect, schema
):
    role = f"{schema}_producer"
    postgres.sql(f"create role {role} login password '{postgres.password}'")
    its_dsn = dsn.replace("//app:", f"//{role}:")
    other, call = await connect(its_dsn), f"select {schema}.create_item"
    with pytest.raises(asyncpg.InsufficientPrivilegeError):
        await other.execute(f"{call}('q', 1)")

    await conn.execute(documented("Grants", schema).replace("producer", role))
    parent = await other.fetchval(f"{call}('q', 1)")
    await other.execute(f"{call}('q', 2, key => 'k', after => array[{parent}])")
    async with make_app(its_dsn, migrate=False) as producer:
        await producer.queue("q").create_item(3, key="k", connection=other)
    with pytest.raises(asyncpg.InsufficientPrivilegeError):
        await other.execute(f"select data from {schema}.items")

    await conn.execute(documented("Grants for unique items", schema).replace("producer", role))
    for data in (0, 4):
        await other.execute(
            f"{call}('q', {data}, key => 'k', unique_key => 'u', on_duplicate => 'debounce')"
        )
    await other.execute(f"{call}('q', 5, unique_key => 'u', after => array[{parent}])")
    seen = []
    app.worker("q")(lambda data: seen.append(data))
    await app.run("q")
    assert seen == [1, 2, 3, 4]
