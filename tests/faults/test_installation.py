"""Installing the schema from many processes, and using one that someone else installed."""

import asyncio

import pytest

from aioqueue import SchemaError
from tests.faults.rig import register
from tests.faults.tour import tour
from tests.support import eventually
from tests.support.backends import backends, waiting_for_locks
from tests.support.postgres import ROLE
from tests.support.workers import Gate

PRODUCER = """
    import asyncio, os
    from tasks import app

    async def main():
        async with app:
            await app.queue("q").create_item(os.getpid())

    asyncio.run(main())
"""


async def test_eight_processes_start_at_once_and_one_is_killed_part_way(
    project, make_app, conn, schema, postgres
):
    project.write_app()
    blocker = conn.transaction()
    await blocker.start()
    await conn.execute(f"create table {schema}.throughput ()")  # stalls the first migrator
    victim = project.script(PRODUCER)
    [backend] = await eventually(lambda: waiting_for_locks(postgres))
    others = [project.script(PRODUCER) for _ in range(7)]
    await eventually(lambda: len(waiting_for_locks(postgres)) == 8, timeout=90)
    victim.kill()
    postgres.sql("select pg_terminate_backend(%s)", [backend])
    await eventually(lambda: backend not in backends(postgres))
    await blocker.rollback()
    for process in others:
        await process.finish()

    assert await conn.fetchval(f"select count(*) = max(version) from {schema}.migrations")
    async with make_app(migrate=False) as app:
        assert {item.data for item in await app.queue("q").items()} == {p.pid for p in others}


@pytest.mark.parametrize("isolation", ["read committed", "serializable"])
async def test_many_may_create_the_schema_at_once(make_app, admin_dsn, postgres, schema, isolation):
    dsn = f"{admin_dsn}?default_transaction_isolation={isolation.replace(' ', '%20')}"
    apps = [make_app(dsn, schema=f"{schema}_new") for _ in range(8)]

    assert any(await asyncio.gather(*(app.migrate() for app in apps)))
    assert postgres.sql(f"select count(*) = max(version) from {schema}_new.migrations") == [(True,)]


async def test_a_newer_schema_that_allows_this_version_works(app, make_app, conn, schema):
    await conn.execute(f"""
        insert into {schema}.migrations (version, needs) values (999, 1);
        alter table {schema}.items add novelty text
    """)
    await tour(make_app())


async def test_a_newer_schema_that_needs_more_says_what_to_upgrade(app, make_app, conn, schema):
    await app.queue("q").create_item(1)
    await conn.execute(f"insert into {schema}.migrations (version, needs) values (999, 999)")
    old, gate = make_app(), Gate(open=True)
    register(old, "async", gate)

    for attempt in old.__aenter__, old.cron, old.migrate, old.working().__aenter__:
        with pytest.raises(SchemaError, match="upgrade the aioqueue package"):
            await attempt()
    assert not gate.started


@pytest.fixture
def guest_dsn(postgres, schema):
    """A role that owns nothing. It is named after the test's schema."""
    postgres.sql(f"create role {schema} login password '{postgres.password}'")
    postgres.sql(f"grant usage on schema {schema} to {schema}")
    return postgres.dsn.replace(f"//{ROLE}:", f"//{schema}:")


async def test_a_role_that_may_only_use_the_schema_can_do_everything(
    app, make_app, conn, schema, guest_dsn
):
    await conn.execute(f"""
        grant select, insert, update, delete on all tables in schema {schema} to {schema};
        grant usage on all sequences in schema {schema} to {schema}
    """)
    await tour(make_app(guest_dsn))


async def test_a_role_that_cannot_install_the_schema_is_told_what_to_do(make_app, guest_dsn):
    with pytest.raises(SchemaError, match="migrate --sql"):
        await make_app(guest_dsn).cron()
