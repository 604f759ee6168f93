"""The code on the how-to pages, run as it stands."""

import httpx
import pytest

from tests.support import eventually
from tests.support.addresses import HOST, free_port, is_listening
from tests.support.docs import code


@pytest.fixture
def project(project, postgres, fresh_dsn):
    postgres.sql("grant create on schema public to app", database=fresh_dsn.rpartition("/")[2])
    project.env |= {"AIOQUEUE_DSN": None, "DATABASE_URL": fresh_dsn}
    return project


async def request(method, port, path):
    await eventually(lambda: is_listening(port))
    async with httpx.AsyncClient(trust_env=False, timeout=30) as client:
        return (await client.request(method, f"http://{HOST}:{port}{path}")).text


async def test_transactions(project):
    await project.script(code("docs/how-to/transactions.md")).finish()


async def test_embedding(project):
    project.write("web.py", code("docs/how-to/embedding.md"))
    server = project.python("-m", "uvicorn", "web:api", "--port", port := free_port())
    assert await request("POST", port, "/greet/Ada") == "1"
    await server.line("Hello, Ada")


async def test_testing(project):
    project.write("test_page.py", code("docs/how-to/testing.md"))
    assert "3 passed" in (await project.python("-m", "pytest").finish(timeout=100)).stdout


async def test_telemetry(project):
    source = code("docs/how-to/telemetry.md").replace("9400", str(port := free_port()))
    process = project.script(f"""{source}
@app.worker("q")
def handler(data):
    raise ConnectionError

app.queue("q").sync.create_item(1)
asyncio.run(main())
""")
    await process.line("q lost its service", stream="stderr")

    async def released():
        return 'outcome="released",queue="q"} 1.0' in await request("GET", port, "/metrics")

    await eventually(released)
