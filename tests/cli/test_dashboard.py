"""`dashboard`. These bind loopback only."""

import base64
import socket
from urllib.error import HTTPError

import pytest

from tests.cli.support import GREETER, fetch, mistake


async def start(project, *options, **env):
    project.write_app(GREETER)
    dashboard = project.spawn("dashboard", "--port", 0, *options, env=env)
    return dashboard, (await dashboard.line("dashboard on http://127.0.0.1:")).split()[-1]


@pytest.mark.parametrize("how", ["terminate", "interrupt"])
async def test_it_serves_on_loopback_without_migrating_until_stopped(project, conn, schema, how):
    dashboard, url = await start(project)
    assert "Greetings" in fetch(url)
    getattr(dashboard, how)()
    assert (await dashboard.finish()).stderr == ""
    assert not await conn.fetch("select from pg_tables where schemaname = $1", schema)


async def test_a_password_in_the_environment_is_asked_for(project, app):
    def login(password):
        return "Basic " + base64.b64encode(f"ops:{password}".encode()).decode()

    dashboard, url = await start(project, "--user", "ops", AIOQUEUE_DASHBOARD_PASSWORD="s3cret")
    for headers in ({}, {"Authorization": login("guess")}):
        with pytest.raises(HTTPError, match="401") as refusal:
            fetch(url, **headers)
        refusal.value.close()
    assert "Greetings" in fetch(url, Authorization=login("s3cret"))
    assert "s3cret" not in dashboard.stdout + dashboard.stderr


async def test_auth_none_is_a_choice(project, app):
    _, url = await start(project, "--auth", "none", AIOQUEUE_DASHBOARD_PASSWORD="s3cret")
    assert "Greetings" in fetch(url)


@pytest.mark.parametrize("options", [["--host", "0.0.0.0"], ["--auth", "basic"]], ids=str)
async def test_it_is_never_open_by_accident(project, options):
    # With no database, nothing would be served even if the check were missing.
    refused = await project.run("dashboard", *options, env={"AIOQUEUE_DSN": None}, code=2)
    assert "AIOQUEUE_DASHBOARD_PASSWORD" in mistake(refused)


async def test_a_port_that_is_taken(project):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        refused = await project.run("dashboard", "--port", taken.getsockname()[1], code=1)
    assert "cannot listen" in mistake(refused)


async def test_an_unreachable_server(project, relay):
    relay.cut()
    refused = await project.run("dashboard", "--port", 0, "--dsn", relay.dsn, code=1)
    assert "cannot reach" in mistake(refused)
