"""Opening an app, and finding its database."""

import asyncio
from urllib.parse import urlsplit

import pytest

from aioqueue import App, ConfigurationError, DatabaseUnavailable, SchemaError
from tests.support import eventually
from tests.support.items import payloads
from tests.support.workers import collect


async def test_it_opens_nothing_until_entered_and_closes_everything(make_app, relay):
    asked = []
    app = make_app(lambda: asked.append(1) or relay.dsn)
    collect(app)
    queue = app.queue("q")
    with pytest.raises(ConfigurationError, match="async with app"):
        await queue.create_item(0)
    assert (asked, relay.connections) == ([], 0)
    async with app as entered:
        assert entered is app
        await queue.create_item(1)
        await app.cron()
        assert relay.connections
    await eventually(lambda: not relay.connections)
    with pytest.raises(ConfigurationError, match="async with app"):
        await queue.create_item(2)


def test_it_nests_and_can_be_repeated_on_another_loop(make_app):
    app = make_app()
    queue = app.queue("q")

    async def use():
        for _ in range(2):
            async with app:
                async with app:
                    await queue.create_item(1)
                count = await queue.number_of_items()
        return count

    assert [asyncio.run(use()), asyncio.run(use())] == [2, 4]


async def test_tasks_may_open_and_close_it_at_the_same_time(make_app):
    app = make_app()

    async def use(n):
        for _ in range(3):
            async with app:
                await app.queue("q").create_item(n)

    await asyncio.gather(*map(use, range(5)))
    async with app:
        assert await app.queue("q").number_of_items() == 15


@pytest.mark.parametrize("source", ["argument", "AIOQUEUE_DSN", "DATABASE_URL", "PG*"])
async def test_the_first_place_that_names_a_database_wins(
    app, make_app, dsn, relay, monkeypatch, source
):
    relay.cut()
    places = ["argument", "AIOQUEUE_DSN", "DATABASE_URL", "PG*"]
    named = dict.fromkeys(places[places.index(source) :], relay.dsn) | {source: dsn}
    other = make_app(named.pop("argument", None))
    url = urlsplit(named.pop("PG*"))
    named |= {"PGHOST": url.hostname, "PGPORT": str(url.port), "PGDATABASE": url.path[1:]}
    named |= {"PGUSER": url.username, "PGPASSWORD": url.password}
    for name, value in named.items():
        monkeypatch.setenv(name, value)
    async with other:
        await other.queue("q").create_item(1)
    assert await payloads(app.queue("q")) == [1]


async def test_with_no_database_it_says_how_to_name_one(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(ConfigurationError, match=r"AIOQUEUE_DSN.*embedded:"):
        await App().cron()
    assert not list(tmp_path.iterdir())


async def test_it_can_be_entered_again_after_a_failure(make_app, relay):
    app = make_app(relay.dsn)
    relay.cut()
    with pytest.raises(DatabaseUnavailable):
        await app.__aenter__()
    relay.restore()
    async with app:
        assert await app.queue("q").number_of_items() == 0


async def test_the_default_schema_is_aioqueue_and_schemas_are_apart(fresh_dsn, postgres, connect):
    postgres.create_schema("My app", database=urlsplit(fresh_dsn).path[1:])
    async with App(fresh_dsn) as default, App(fresh_dsn, schema="My app") as other:
        await (await connect(fresh_dsn)).execute("select aioqueue.create_item('q', '1')")
        await other.queue("q").create_item(2)
        assert [await payloads(app.queue("q")) for app in (default, other)] == [[1], [2]]


async def test_without_migrate_the_schema_must_be_there(make_app):
    app = make_app(migrate=False)
    collect(app)
    for use in app.__aenter__, app.cron, app.working().__aenter__:
        with pytest.raises(SchemaError, match="aioqueue migrate"):
            await use()
    assert [await app.migrate(), await app.migrate()] == [True, False]
    assert (await app.cron())["q"].ended == "empty"


@pytest.mark.parametrize("options", [{"schema": 'a"b'}, {"schema": ""}, {"stop_timeout": -1}])
def test_bad_arguments_are_refused_by_name(options):
    with pytest.raises((ConfigurationError, ValueError), match=next(iter(options))):
        App(**options)
