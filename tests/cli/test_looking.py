"""`list`, `items`, `show` and `health`."""

import json
import os
import re

import pytest

from tests.cli.support import GREETER, NASTY, NASTY_AS_TEXT, Terminal, mistake


@pytest.fixture
async def ids(project, app):
    """A failed greeting, a ready and a delayed one, and an item that nothing works on."""
    project.write_app(GREETER)
    queue = app.queue("greeting")
    failed = await queue.create_item("bad")
    await project.run("cron")
    await app.queue("orphan").create_item({"a": [1]})
    return failed, await queue.create_item("a"), await queue.create_item("b", delay=1000)


async def test_list(project, ids):
    text = (await project.run("list")).stdout
    assert re.search(r"QUEUE +TITLE +READY +DELAYED +RUNNING +BLOCKED +FAILED", text)
    assert re.search(r"greeting +Greetings +1 +1 +0 +0 +1 ", text)
    assert re.search(r"orphan +1 +0 .* no worker\n", text)
    assert re.search(r"last cron run: \d{4}-.*\n  greeting: 0 done, 1 failed", text)
    report = (await project.run("list", "--json")).json()
    assert {name: each["has_worker"] for name, each in report["queues"].items()} == {
        "greeting": True,
        "orphan": False,
    }
    assert report["last_cron"]["queues"]["greeting"]["failed"] == 1


async def test_items(project, ids):
    failed, ready, delayed = ids
    text = (await project.run("items", "greeting")).stdout
    assert re.search(rf'\n{failed} +failed +1 .* "bad" .*no such person\n{ready} +ready', text)
    [item] = (await project.run("items", "greeting", "--state", "delayed", "--json")).json()
    assert (item["id"], item["data"]) == (delayed, "b")
    page = await project.run("items", "greeting", "--limit", 1, "--after", failed, "--json")
    assert [item["id"] for item in page.json()] == [ready]
    assert f"--after {ready}" in page.stderr
    assert (await project.run("items", "other")).stdout == "other has no items\n"


async def test_items_says_what_holds_an_item_back(project, app, ids):
    await app.queue("greeting").create_item("c", after=ids[1])
    text = (await project.run("items", "greeting", "--state", "blocked")).stdout
    assert re.search(rf'WAITS FOR\n.*"c" +{ids[1]}\n', text)


async def test_show(project, ids):
    text = (await project.run("show", ids[0])).stdout
    assert re.search(r'queue +greeting\ndata +"bad"\n.*state +failed\n.*no such person', text, re.S)
    item = (await project.run("show", ids[2], "--json")).json()
    assert (item["queue"], item["state"], item["data"]) == ("greeting", "delayed", "b")
    assert "no item 999" in mistake(await project.run("show", 999, code=1))


async def test_health(project, app, relay):
    project.write_app(GREETER)
    assert (await project.run("health")).stdout.startswith("ok\n")
    await app.queue("greeting").create_item("bad")
    await project.run("cron")
    assert re.match("not ok\n  .*greeting.*failed", (await project.run("health", code=3)).stdout)
    assert (await project.run("health", "--alive")).stdout == "alive\n"
    relay.cut()
    down = await project.run("health", "--alive", "--dsn", relay.dsn, code=3)
    assert "cannot reach Postgres" in down.stdout
    report = (await project.run("health", "--json", "--dsn", relay.dsn, code=3)).json()
    assert (report["ok"], report["alive"]) == (False, False)


@pytest.mark.parametrize("call", [["list"], ["items", "q"], ["show", 1], ["health"]], ids=str)
async def test_looking_never_migrates(project, conn, schema, call):
    project.write_app(GREETER)
    look = await project.run(*call, code=3 if call == ["health"] else 1)
    [line] = [line for line in (look.stdout + look.stderr).splitlines() if "schema" in line]
    assert "aioqueue migrate" in line
    assert not await conn.fetch("select from pg_tables where schemaname = $1", schema)


async def test_users_text_stays_text(project, app):
    project.write_app(f"""
        @app.worker({NASTY!r})
        async def fail(data: str):
            raise FailItem(data)
    """)
    id = await app.queue(NASTY).create_item(NASTY, key=NASTY)
    await project.run("cron")
    for call in (["list"], ["items", NASTY], ["show", id], ["health"]):
        code = 3 if call == ["health"] else 0
        plain = (await project.run(*call, code=code)).stdout
        drawn = (await Terminal(project, *call).finish(code)).raw
        as_json = (await project.run(*call, "--json", code=code)).stdout
        assert json.dumps(NASTY) in as_json
        for text in (plain, drawn):
            assert NASTY_AS_TEXT[:40] in text
        for text in (plain, drawn, as_json):
            assert not re.search("\x1b]|\x1b\\[2J|[\x07\x9b\u202e]", text)


async def test_an_ascii_locale_and_rows_from_sql(project, app, conn, schema):
    project.write_app(GREETER)
    await app.queue("greeting").create_item("Zoë")
    for odd in ("1e999", r'"\ud800"', "[" * 2000 + "]" * 2000):
        await conn.execute(f"select {schema}.create_item('greeting', '{odd}')")
    items = await project.run("items", "greeting", env={"PYTHONIOENCODING": "ascii"})
    assert r'"Zo\xeb"' in items.stdout
    assert len((await project.run("items", "greeting", "--json")).json()) == 4


async def test_a_closed_pipe_is_no_traceback(project, ids):
    reader, writer = os.pipe()
    os.close(reader)
    items = project.spawn("items", "greeting", stdout=writer)
    os.close(writer)
    assert (await items.finish(1)).stderr == ""
