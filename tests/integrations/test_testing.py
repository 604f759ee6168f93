"""`isolated`, `drain` and the pytest plugin."""

import asyncio

import psycopg
import pytest

import aioqueue
from aioqueue.testing import NotDrained, database, drain, drain_sync, isolated


def production():
    raise AssertionError("the app's own database was asked for")


@pytest.fixture
def own_app():
    return aioqueue.App(production, migrate=False, databases={"audit": production})


@pytest.fixture
async def app(own_app, admin_dsn):
    async with isolated(own_app, dsn=admin_dsn):
        yield own_app


async def test_the_default_is_a_private_server_with_nothing_left_between_tests(
    own_app, connect, monkeypatch, dsn
):
    monkeypatch.setenv("DATABASE_URL", dsn)
    monkeypatch.setenv("AIOQUEUE_DSN", dsn)
    for _ in range(2):
        async with isolated(own_app) as app:
            conn = await connect(database(app).dsn)
            assert await conn.fetchval("select inet_server_port()") is None
            await conn.execute("create table orders (); select aioqueue.create_item('audit', 1)")
            await app.queue("audit").create_item(2, connection=conn)
            assert [item.data for item in await app.queue("audit").items()] == [1, 2]
            await conn.execute("begin; select aioqueue.create_item('audit', 3)")
    with pytest.raises(AssertionError, match="own database"):
        await own_app.migrate()


def test_a_named_server_gets_a_schema_that_is_dropped(own_app, admin_dsn, postgres, monkeypatch):
    monkeypatch.setenv("AIOQUEUE_TEST_DSN", admin_dsn)
    exists, seen = "select 1 from pg_namespace where nspname = %s", []

    @own_app.service
    def real() -> str:
        return "real"

    @own_app.worker("audit")
    def handler(data, service: str):
        seen.append((data, service))

    for services in ({str: "fake"}, None):
        with pytest.raises(KeyError), isolated(own_app, services) as app:
            schema = database(app).schema
            assert schema != "aioqueue" and postgres.sql(exists, [schema])
            with psycopg.connect(database(app).dsn) as connection:
                app.queue("audit").sync.create_item(1, connection=connection)
            assert drain_sync(app)["audit"].done == 1
            raise KeyError
        assert not postgres.sql(exists, [schema])
    assert seen == [(1, "fake"), (1, "real")]


async def test_an_open_transaction_cannot_hang_the_clean_up(own_app, admin_dsn, connect):
    conn = await connect(admin_dsn)
    with pytest.warns(UserWarning, match="was not dropped"):
        async with isolated(own_app, dsn=admin_dsn) as app:
            await conn.execute("begin")
            await app.queue("q").create_item(1, connection=conn)


async def test_misuse_is_refused(app, make_app, admin_dsn):
    with pytest.raises(aioqueue.ConfigurationError, match="isolated already"), isolated(app):
        pass
    async with make_app() as other:
        with pytest.raises(aioqueue.ConfigurationError, match="not isolated"):
            await drain(other)
        with pytest.raises(aioqueue.ConfigurationError, match="is open"):
            async with isolated(other, dsn=admin_dsn):
                pass


async def test_drain_runs_everything_in_order_without_waiting(app):
    seen = []

    @app.worker("a", cron_time=None, rate_limit=(1, 3600), global_concurrency=1)
    async def a(data):
        seen.append(data)
        if data == "first":
            await app.queue("audit").create_item("follow-up", delay=60)

    @app.worker("audit", key_concurrency=2)
    def audit(data):
        seen.append(data)

    app.schedule("a", "* * * * *", "tick")
    day = await app.queue("a").create_item("day", delay=86400, key="k")
    await app.queue("a").create_item("behind its key", key="k")
    await app.queue("audit").create_item("hour", delay=3600, key="k")
    await app.queue("a").create_item("child", after=day + 1)
    await app.queue("a").create_item("first")
    await app.queue("no worker").create_item(1, delay=60)
    report = await drain(app)
    assert seen == ["first", "follow-up", "hour", "day", "behind its key", "child"]
    assert (report["a"].done, report["audit"].done) == (4, 2)
    assert [item.state for item in await app.queue("no worker").items()] == ["delayed"]


async def test_drain_finishes_large_backlogs_and_long_chains(app):
    @app.worker("q")
    async def handler(n):
        if n:
            await app.queue("q").create_item(n - 1)

    await app.queue("q").create_items([0] * 5000 + [150])
    assert (await drain(app))["q"].done == 5151


@pytest.mark.parametrize(
    ("data", "error"),
    [
        ("raise", ZeroDivisionError),
        ("fail", aioqueue.FailItem),
        ("hang", TimeoutError),
        ("exit", NotDrained),
        (5, aioqueue.PayloadError),
    ],
)
async def test_drain_raises_a_handlers_error(app, data, error):
    @app.worker("q", timeout=0.05 if data == "hang" else None)
    async def handler(data: str):
        if data == "hang":
            await asyncio.Future()
        raise {"raise": ZeroDivisionError, "fail": aioqueue.FailItem, "exit": SystemExit}[data]

    await app.queue("q", type(data)).create_item(data)
    with pytest.raises(error):
        await drain(app)


async def test_drain_raises_the_error_of_a_setup(app):
    @app.worker("q")
    class Broken(aioqueue.QueueWorker[int]):
        async def setup(self):
            raise KeyError("login")

        async def process_item(self, data):
            pass

    await app.queue("q").create_item(1)
    with pytest.raises(KeyError, match="login"):
        await drain(app)


async def test_drain_can_retry_and_leaves_what_is_blocked_or_paused(app):
    app.worker("q", max_attempts=3, retry_delay=3600)(lambda data: 1 / data)
    app.worker("paused")(lambda data: None)
    child = await app.queue("q").create_item(1, after=await app.queue("q").create_item(0))
    await app.queue("paused").create_item(1, delay=5)
    await app.queue("paused").pause()
    report = await drain(app, raise_errors=False)
    assert (report["q"].retried, report["q"].failed, report["paused"].ended) == (2, 1, "paused")
    assert (await app.get_item(child)).state == "blocked"


async def test_drain_skips_the_waits_that_a_handler_asks_for(app):
    asks = [aioqueue.Requeue(), aioqueue.DelayedRequeue(3600), aioqueue.SuspendQueue(delay=3600)]

    @app.worker("q")
    async def handler(data):
        if asks:
            raise asks.pop()

    await app.queue("q").create_item(1)
    assert (await drain(app))["q"].done == 1


@pytest.mark.parametrize(
    "way", [aioqueue.Requeue(), aioqueue.DelayedRequeue(60), aioqueue.SuspendQueue(), 0, 60]
)
async def test_drain_gives_up_on_endless_work(app, way):
    @app.worker("q")
    async def handler(data):
        if isinstance(way, Exception):
            raise way
        await app.queue("q").create_item(1, delay=way)

    await app.queue("q").create_item(1)
    with pytest.raises(NotDrained, match="'q' got no shorter in 5 rounds") as caught:
        await drain(app, max_rounds=5)
    assert caught.value.__cause__ is (way if isinstance(way, Exception) else None)


async def test_the_fixture_in_a_users_project(project, tmp_path_factory):
    scratch = tmp_path_factory.mktemp("t")
    project.write_app("app.worker('double')(lambda data: print('doubled', 2 * data))")
    project.write(
        "test_mine.py",
        """
        import sys, pytest

        def test_the_plugin_costs_nothing_until_it_is_used():
            assert "pytest_aioqueue" in sys.modules and "aioqueue" not in sys.modules

        @pytest.fixture
        def app(aioqueue_isolate):
            import tasks
            return aioqueue_isolate(tasks.app)

        def test_blocking(app):
            from aioqueue.testing import drain_sync
            app.queue("double").sync.create_item(1)
            drain_sync(app)

        @pytest.mark.asyncio
        async def test_async(app):
            from aioqueue.testing import drain
            async with app:
                await app.queue("double").create_item(2)
                await drain(app)
        """,
    )
    run = await project.python("-m", "pytest", "-s", env={"TMPDIR": scratch}).finish(timeout=100)
    assert "3 passed" in run.stdout and "doubled 2" in run.stdout and "doubled 4" in run.stdout
    assert list(scratch.iterdir()) == []
