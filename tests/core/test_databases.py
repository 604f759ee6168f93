"""`App(databases=...)`, on two real servers."""

import pytest

from aioqueue import ConfigurationError, DatabaseUnavailable, complete
from tests.support import eventually
from tests.support.items import payloads
from tests.support.postgres import Server
from tests.support.workers import collect, outcome


@pytest.fixture(scope="module")
def second_server():
    with Server(fsync="off") as server:
        yield server


@pytest.fixture
def far(second_server, schema):
    second_server.start()
    second_server.create_schema(schema)
    return second_server


@pytest.fixture
def split(make_app, far):
    """An app whose queue "near" is on the default server, and "far" on the second."""
    return make_app(databases={"far": far.dsn, "far too": lambda: far.dsn})


async def test_each_queue_lives_on_its_server_and_cron_covers_both(split, app, make_app, far):
    seen = {name: collect(split, name) for name in ("near", "far")}
    async with split, make_app(far.dsn) as there:
        for name in seen:
            await split.queue(name).create_item(1)
            split.queue(name).sync.create_item(2)
        stored = [await payloads(each.queue(name)) for each in (app, there) for name in seen]
        assert stored == [[1, 2], [], [], [1, 2]]
        await split.cron()
    assert seen == {"near": [1, 2], "far": [1, 2]}


async def test_cron_goes_on_with_the_server_that_is_up(split, far):
    for name in "near", "far":
        collect(split, name)
        split.queue(name).sync.create_item(1)
    far.stop("fast")
    async with split:
        report = await split.cron()
        assert outcome(report["near"]) == ("empty", {"done": 1})
        assert outcome(report["far"]) == ("error", {})
        assert str(far.port) in report["far"].error
        assert far.password not in report["far"].error
        with pytest.raises(DatabaseUnavailable):
            await split.queue("far").create_item(2)
        far.start()
        assert outcome((await split.cron())["far"]) == ("empty", {"done": 1})


async def test_the_default_server_may_be_the_one_that_is_down(make_app, far, dsn):
    app = make_app(far.dsn, databases={"q": dsn})
    collect(app)
    collect(app, "default")
    far.stop()
    async with app:
        await app.queue("q").create_item(1)
        report = await app.cron()
    assert (report["q"].done, report["default"].ended) == (1, "error")


async def test_working_takes_up_a_server_when_it_comes(split, far):
    near_seen, far_seen = collect(split, "near"), collect(split, "far")
    far.stop()
    async with split.working():
        await split.queue("near").create_item(1)
        await eventually(lambda: near_seen)
        far.start()
        await split.queue("far").create_item(1)
        await eventually(lambda: far_seen)


@pytest.mark.parametrize(("parent", "child"), [("near", "far"), ("far", "near")])
async def test_after_cannot_cross_servers(split, parent, child):
    async with split:
        id = await split.queue(parent).create_item(1)
        with pytest.raises(ValueError, match=r"after=.*another database"):
            await split.queue(child).create_item(2, after=[id])
        assert await split.queue(child).items() == []


async def test_after_cannot_cross_servers_that_were_migrated_by_script(make_app, far, dsn, connect):
    app = make_app(databases={"far": far.dsn}, migrate=False)
    for each in dsn, far.dsn:
        await (await connect(each)).execute(app.migration_sql())
    async with app:
        id = await app.queue("near").create_item(1)
        with pytest.raises(ValueError, match="another database"):
            await app.queue("far").create_item(2, after=[id])


async def test_after_works_between_queues_of_the_second_server(split):
    async with split:
        id = await split.queue("far").create_item(1)
        await split.queue("far too").create_item(2, after=[id])
        assert await payloads(split.queue("far too"), "blocked") == [2]


@pytest.mark.parametrize(("home", "other"), [("near", "far"), ("far", "near")])
async def test_a_connection_serves_only_its_own_servers_queues(
    split, connect, dsn, far, home, other
):
    conn = await connect(far.dsn if home == "far" else dsn)
    async with split:
        async with conn.transaction():
            with pytest.raises(ConfigurationError, match=f"'{other}' lives in another database"):
                await split.queue(other).create_item(1, connection=conn)
            await split.queue(home).create_item(2, connection=conn)
        assert [await payloads(split.queue(name)) for name in (home, other)] == [[2], []]


async def test_complete_cannot_cross_servers(split, conn):
    @split.worker("far")
    async def work(data):
        async with conn.transaction():
            await complete(connection=conn)

    async with split:
        for name in "near", "far":
            await split.queue(name).create_item(1)
        assert (await split.cron())["far"].done == 0
        assert [await payloads(split.queue(name)) for name in ("near", "far")] == [[1], [1]]
        assert "another database" in (await split.queue("far").items())[0].error
