"""Who gets in."""

from urllib.parse import urlsplit

import httpx
import pytest
from starlette.responses import RedirectResponse

from aioqueue import ConfigurationError
from aioqueue.dashboard import basic_auth, create_dashboard, serve
from tests.dashboard.conftest import client_for

PAUSE = "/act?do=pause&queue=q"


async def test_auth_is_an_explicit_choice(app):
    with pytest.raises(TypeError, match="auth"):
        create_dashboard(app)
    for wrong in (None, True, "secret", ("user", "password")):
        with pytest.raises(ConfigurationError, match="auth must be"):
            create_dashboard(app, auth=wrong)
    with pytest.raises(ConfigurationError, match="password"):
        basic_auth("ops", "")
    with pytest.raises(ConfigurationError, match="choose an auth"):
        await serve(app, host="0.0.0.0")


async def test_basic_auth(app):
    async with client_for(create_dashboard(app, auth=basic_auth("ops", "sé:cret"))) as client:
        for address in ("/", "/payload?id=1", "/static/dashboard.css", "/nowhere"):
            response = await client.get(address)
            assert response.status_code == 401 and "Basic" in response.headers["www-authenticate"]
        assert (await client.post(PAUSE, auth=("ops", "wrong"))).status_code == 401
        assert (await client.get("/", headers={b"authorization": b"Basic \xff"})).status_code == 401
        assert (await client.get("/", auth=("ops", "sé:cret"))).status_code == 200
    assert (await app.health()).queues == {}


async def test_a_function_decides(app):
    async def auth(request):
        if "role" not in request.headers:
            return RedirectResponse("/login")
        return request.headers["role"] == "staff"

    async with client_for(create_dashboard(app, auth=auth)) as client:
        assert (await client.get("/", follow_redirects=False)).headers["location"] == "/login"
        assert (await client.get("/", headers={"role": "guest"})).status_code == 403
        assert (await client.get("/", headers={"role": "staff"})).status_code == 200


@pytest.mark.parametrize(
    ("headers", "allowed"),
    [
        ({"sec-fetch-site": "same-origin", "origin": "https://proxy.test"}, True),
        ({"origin": "http://ops.test"}, True),
        ({"sec-fetch-site": "cross-site"}, False),
        ({"sec-fetch-site": "same-site"}, False),
        ({"origin": "http://other.test"}, False),
        ({"origin": "http://ops.test:81"}, False),
        ({"origin": "null"}, False),
        ({"referer": "http://other.test/ops.test"}, False),
    ],
)
async def test_changes_come_only_from_its_own_pages(app, client, headers, allowed):
    assert (await client.post(PAUSE, headers=headers)).status_code == (200 if allowed else 403)
    assert ("q" in (await app.health()).queues) == allowed


async def test_changes_need_post_and_return_to_the_dashboard(app, client):
    assert (await client.get(PAUSE)).status_code == 405
    assert (await client.post(PAUSE, content=b"x" * 100_000)).status_code == 413
    assert (await app.health()).queues == {}
    response = await client.post(PAUSE + "&back=//other.test/")
    assert (response.url.host, response.url.path) == ("ops.test", "/")


@pytest.mark.parametrize("address", ["/", "/nowhere", "/static/icon.svg"])
async def test_protective_headers(client, address):
    headers = (await client.get(address)).headers
    assert "default-src 'none'" in headers["content-security-policy"]
    assert "frame-ancestors 'none'" in headers["content-security-policy"]
    assert headers["x-frame-options"] == "DENY"


async def test_on_loopback_other_host_names_are_refused(app, served):
    url = await served(app)
    async with httpx.AsyncClient(trust_env=False) as client:
        for host, status in {
            "localhost:9": 200,
            "[::1]:9": 200,
            "other.test": 400,
            "127.0.0.1.other.test": 400,
        }.items():
            assert (await client.get(url, headers={"host": host})).status_code == status
    with pytest.raises(ConfigurationError, match="cannot listen"):
        await serve(app, port=urlsplit(url).port)


async def test_allowed_hosts(app):
    async with client_for(create_dashboard(app, auth="none", allowed_hosts=["OPS.test"])) as client:
        assert (await client.get("/")).status_code == 200
        assert (await client.get("/", headers={"host": "other.test"})).status_code == 400
