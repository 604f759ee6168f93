"""The FastAPI and Django examples, as real processes."""

import signal
from urllib.parse import urlsplit

import httpx
import pytest

from tests.support import eventually
from tests.support.addresses import HOST, free_port, is_listening
from tests.support.project import CHECKOUT

EXAMPLES = CHECKOUT / "examples"
TEA, UNICORN = {"product": "tea", "cents": 450}, {"product": "unicorn", "cents": 1}


@pytest.fixture
async def shop(postgres, fresh_dsn, project, connect):
    """A connection to a database in which the examples may create tables."""
    url = urlsplit(fresh_dsn)
    postgres.sql(f"grant create on schema public to {url.username}", database=url.path[1:])
    project.env |= {
        "AIOQUEUE_DSN": None,
        "PGHOST": url.hostname,
        "PGPORT": url.port,
        "PGUSER": url.username,
        "PGPASSWORD": url.password,
        "PGDATABASE": url.path[1:],
    }
    return await connect(fresh_dsn)


@pytest.fixture
async def client():
    async with httpx.AsyncClient(
        base_url=f"http://{HOST}:{free_port()}", trust_env=False, timeout=30
    ) as client:
        yield client


async def billed(client, response):
    assert response.status_code == 201

    async def cents():
        return (await client.get(f"/orders/{response.json()['id']}")).json()["billed_cents"]

    return await eventually(cents)


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
async def test_fastapi(project, shop, fresh_dsn, connect, client, stop):
    server = project.python(
        *["-W", "error", "-m", "uvicorn", "--app-dir", EXAMPLES, "fastapi_service:api"],
        *["--port", client.base_url.port],
        env={"DATABASE_URL": fresh_dsn},
    )
    await server.line("Uvicorn running", stream="stderr")
    assert (await client.post("/orders", json=UNICORN)).status_code == 409
    assert await billed(client, await client.post("/orders", json=TEA)) == 450
    assert await shop.fetchval("select count(*) from aioqueue.items") == 0

    # An item that is running at the signal is allowed to finish.
    await shop.execute("insert into orders values (99, 'jam', 300, 0)")
    async with shop.transaction():
        await shop.execute("select from orders where id = 99 for update")
        await (await connect(fresh_dsn)).execute("select aioqueue.create_item('billing', 99)")
        await eventually(lambda: shop.fetchval("select count(*) from pg_locks where not granted"))
        server.send_signal(stop)
        await server.line("Waiting for application shutdown", stream="stderr")
    assert await server.wait() in (0, -signal.SIGTERM)  # uvicorn raises the signal again
    assert "Application shutdown complete" in server.stderr
    assert "Traceback" not in server.stderr and "Warning" not in server.stderr
    assert await shop.fetchval("select sum(billed_cents) from orders") == 750
    assert await shop.fetchval("select count(*) from aioqueue.items") == 0


def manage(project, *args):
    return project.python("manage.py", *args, cwd=EXAMPLES / "django_site")


async def test_django(project, shop, client):
    await manage(project, "migrate").finish()
    manage(project, "runserver", "--noreload", client.base_url.port)
    worker = project.spawn("work", "--app", "mysite.worker:app", cwd=EXAMPLES / "django_site")
    await eventually(lambda: is_listening(client.base_url.port))
    assert (await client.post("/orders", data=UNICORN)).status_code == 409
    assert await billed(client, await client.post("/orders", data=TEA)) == 450
    assert await shop.fetchval("select count(*) from aioqueue.items") == 0

    await shop.execute("""
        select pg_terminate_backend(pid, 10000) from pg_stat_activity
        where datname = current_database() and usename = user and pid <> pg_backend_pid()
    """)
    await shop.execute("insert into shop_order values (99, 'jam', 300, 0)")
    await shop.execute("select aioqueue.create_item('billing', 99)")
    await eventually(lambda: shop.fetchval("select sum(billed_cents) = 750 from shop_order"))
    worker.terminate()
    assert "failed on attempt" not in (await worker.finish()).stderr


async def test_the_django_example_passes_its_own_tests(project, shop, admin_dsn):
    url = urlsplit(admin_dsn)  # Django creates a database for them
    project.env |= {"PGUSER": url.username, "PGPASSWORD": url.password}
    assert "Ran 1 test" in (await manage(project, "test", "--noinput").finish()).stderr
    assert await shop.fetchval("select to_regclass('aioqueue.items')") is None
