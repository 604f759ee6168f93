"""Addresses as people have them: they work or the error names the cause, and hide the password."""

import os
import subprocess
import traceback
from urllib.parse import quote, unquote

import asyncpg
import pytest

from aioqueue import AioqueueError, App, ConfigurationError, DatabaseUnavailable
from tests.support.addresses import HOST
from tests.support.postgres import ROLE, Server
from tests.support.relay import Relay

PIECES = ("Zq1", "Zq2", "Zq3", "Zq4", "Zq5", "Zq6")
PASSWORD = "Zq1@Zq2#Zq3/Zq4?Zq5:Zq6"
URL = "postgresql://{login}@{at}/postgres"
KEYWORDS = "host={host} port={port} user={user} dbname=postgres"


@pytest.fixture(scope="module")
def server():
    """Its role has an awkward password, and its certificate is `server.crt` in its directory."""
    with Server(fsync="off") as server:
        server.sql(f"alter role {ROLE} password '{PASSWORD}'")
        for name in ("server", "stranger"):
            key, owner = server.data / f"{name}.key", server.data.stat()
            command = "openssl req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:prime256v1"
            names = ["-subj", f"/CN={name}", "-addext", f"subjectAltName=IP:{HOST}"]
            files = ["-keyout", key, "-out", key.with_suffix(".crt")]
            subprocess.run([*command.split(), *names, *files], check=True, capture_output=True)
            key.chmod(0o600)
            os.chown(key, owner.st_uid, owner.st_gid)
        yield server


@pytest.fixture(scope="module")
def tls_server(server):
    replica = server.replica()
    try:
        replica.restart("fast", ssl="on")
    except AioqueueError:
        pytest.skip("this Postgres was built without TLS")
    replica.promote()
    return replica


@pytest.fixture(autouse=True)
def loopback_only(monkeypatch, tmp_path):
    """An address that is misread must fail the test, not reach another host or the home's files."""
    real = asyncpg.connect

    def connect(*args, **options):
        if not args:
            assert options["host"] in (HOST, [HOST])
        return real(*args, **options)

    monkeypatch.setattr(asyncpg, "connect", connect)
    monkeypatch.setenv("HOME", str(tmp_path))


def fill(form, server, password=PASSWORD):
    return form.format(
        login=f"{ROLE}:{quote(password, safe='')}",
        user=ROLE,
        raw=password,
        escaped=quote(password, safe=""),
        at=f"{HOST}:{server.port}",
        host=HOST,
        port=server.port,
        data=server.data,
    )


async def sessions(dsn, server):
    """Use the app, and return the names and encryption of its connections."""
    app = App(dsn)
    server.kill_backends()
    async with app:
        assert await app.queue("q").number_of_items() == 0
        assert not any(piece in repr([app, vars(app), app.queue("q")]) for piece in PIECES)
        query = """select application_name, ssl from pg_stat_activity join pg_stat_ssl using (pid)
                   where usename = %s and application_name <> ''"""
        return set(server.sql(query, [ROLE]))


async def refused(dsn, message, kind=AioqueueError):
    app = App(dsn)
    with pytest.raises(kind, match=message) as caught:
        async with app:
            await app.queue("q").number_of_items()
    shown = "".join(traceback.format_exception(caught.value)) + repr(caught.value)
    assert not any(piece in shown for piece in PIECES)


FORMS = [
    URL,
    "postgres://{login}@{at}/postgres",
    "postgresql+asyncpg://{login}@{at}/postgres?prepared_statement_cache_size=0",
    " postgresql+psycopg2://{login}@{at}/postgres\r\n",
    "postgresql://{user}:{raw}@{at}/postgres",
    "postgresql://{user}:{raw}@{at}/postgres?sslmode=disable&connect_timeout=30",
    "postgresql:///postgres?host={host}&port={port}&user={user}&password={escaped}",
    "postgresql://{login}@{at},{at}/postgres",
    URL + "?sslmode=prefer&channel_binding=prefer&keepalives=1",
    URL + "?pgbouncer=true&schema=public&connection_limit=1",
    URL + "?options=-c%20work_mem%3D8MB",
    KEYWORDS + " password={raw}",
    KEYWORDS + " password = '{raw}' connect_timeout=30",
]


@pytest.mark.parametrize("form", FORMS)
async def test_works(server, form):
    await sessions(fill(form, server), server)


@pytest.mark.parametrize(
    ("form", "cause"),
    [
        ("mysql://{login}@{at}/postgres", "needs Postgres"),
        ("{user}:{raw}@{at}/postgres", "is not a URL"),
        ("postgresql://{login}@{at}x/postgres", "number for the port"),
        ("postgresql://{login}@{host}:99999/postgres", "port must be"),
        ("postgresql://{login}@{at}/missing", "missing.* does not exist"),
        ("postgresql://{login}x@{at}/postgres", "password authentication failed"),
        (URL + "?sslmode=require", "SSL"),
        (URL + "?ssl=true", "SSL"),
        (URL + "?sslmode=disable&ssl=require", "SSL"),
        (URL + "?sslmode=require&sslmode=disable", "sslmode twice"),
        (URL + "?sslmode=requier", "sslmode must be one of"),
        (URL + "?sslMode=require", "unknown security option"),
        (URL + "?sslmode=verify-full&sslrootcert={data}/missing", "does not exist"),
        (URL + "?channel_binding=require", "channel_binding"),
        (URL + "?gssencmode=require", "gssencmode"),
        (URL + "?require_auth=scram-sha-256", "require_auth"),
        (URL + "?connect_timeout=soon", "connect_timeout must be a number"),
        (URL + "?target_session_attrs=standby", "target attribute"),
        (URL + "?colour=red", "colour"),
        (KEYWORDS + " password=Zq1 Zq2", "single quotes"),
        (KEYWORDS + " password='Zq1 Zq2", "single quotes"),
        (KEYWORDS + " password={raw} sslmode=require", "SSL"),
    ],
)
async def test_names_the_cause_and_hides_the_password(server, form, cause):
    await refused(fill(form, server), cause)


@pytest.mark.parametrize(
    "query",
    [
        "sslmode=require",
        "ssl=true",
        "sslmode=verify-ca&sslrootcert={data}/server.crt",
        "sslmode=verify-full&sslrootcert={data}/server.crt",
    ],
)
async def test_encrypts(tls_server, query):
    assert await sessions(fill(f"{URL}?{query}", tls_server), tls_server) == {("aioqueue", True)}


@pytest.mark.parametrize(
    "query",
    [
        "sslmode=verify-full&sslrootcert={data}/stranger.crt",
        "sslmode=require&sslrootcert={data}/stranger.crt",
        "sslmode=verify-full",
        "sslrootcert=system",
    ],
)
async def test_refuses_a_server_that_it_cannot_verify(tls_server, query):
    await refused(fill(f"{URL}?{query}", tls_server), "certificate")


@pytest.mark.parametrize(
    ("name", "cause"), [("PGSSLMODE", "SSL"), ("PGCHANNELBINDING", "channel_binding")]
)
async def test_security_variables_apply_to_a_url(server, monkeypatch, name, cause):
    monkeypatch.setenv(name, "require")
    await refused(fill(URL, server), cause)


async def test_connect_timeout_ends_the_wait_for_a_silent_server(server):
    with Relay(fill(URL, server)) as relay:
        relay.freeze()
        await refused(relay.dsn + "?connect_timeout=0.1", "Timeout", DatabaseUnavailable)


async def test_the_order_of_sources(server, monkeypatch):
    def named(name):
        return fill(f"{URL}?application_name={name}", server)

    variables = {"HOST": HOST, "PORT": server.port, "USER": ROLE, "PASSWORD": PASSWORD}
    for name, value in (variables | {"DATABASE": "postgres", "APPNAME": "PG"}).items():
        monkeypatch.setenv(f"PG{name}", str(value))
    monkeypatch.setenv("AIOQUEUE_DSN", "")
    assert await sessions(None, server) == {("PG", False)}
    for name in ("DATABASE_URL", "AIOQUEUE_DSN"):
        monkeypatch.setenv(name, named(name))
        assert await sessions(None, server) == {(name, False)}
    assert await sessions(named("given"), server) == {("given", False)}
    assert await sessions(lambda: named("called"), server) == {("called", False)}


async def test_a_service_file(server, monkeypatch, tmp_path):
    lines = fill(KEYWORDS + " password={raw} application_name=served", server).split()
    (tmp_path / ".pg_service.conf").write_text("\n".join(["[shop]", *lines]))
    monkeypatch.setenv("PGSERVICE", "shop")
    assert await sessions(None, server) == {("served", False)}


async def test_a_callable_is_called_at_each_opening(server):
    calls = []
    app = App(lambda: calls.append(1) or fill(URL, server))
    for count in range(2):
        assert len(calls) == count
        async with app:
            await app.queue("q").number_of_items()


async def test_no_database_is_an_error_that_says_how_to_name_one():
    await refused(None, "AIOQUEUE_DSN or DATABASE_URL.*embedded:DIR", ConfigurationError)
    await refused("", "is empty", ConfigurationError)
    await refused(lambda: None, "not a str", ConfigurationError)


@pytest.mark.parametrize("form", FORMS)
async def test_the_apps_dsn_suits_plain_asyncpg(server, connect, form):
    async with App(fill(form, server)) as app:
        url = app.dsn()
    assert url.startswith(fill("postgresql://{login}@{at}", server))
    assert await (await connect(url)).fetchval("select current_user") == ROLE


async def test_the_apps_dsn_keeps_security_options(tls_server):
    query = "?sslmode=verify-full&sslrootcert={data}/server.crt"
    async with App(fill(URL + query, tls_server)) as app:
        assert unquote(app.dsn()).endswith(fill(query, tls_server))
