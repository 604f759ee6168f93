"""The commands that change items, queues and the schema."""

from datetime import timedelta

import pytest

from tests.cli.support import GREETER, Terminal, mistake


@pytest.fixture
async def queue(project, app):
    """Two failed items, then a running, a delayed and a ready one."""
    project.write_app(GREETER)
    queue = app.queue("greeting")
    await queue.create_items(["bad", "bad"])
    await project.run("cron")
    await queue.create_item("a")
    await queue.claim_item(1000)
    await queue.create_item("b", delay=1000)
    await queue.create_item("c")
    return queue


async def states(queue):
    return " ".join(item.state for item in await queue.items())


@pytest.mark.parametrize(
    ("call", "said", "left"),
    [
        ("retry", "retried 2 items", "ready ready running delayed ready"),
        ("retry --id 2 --id 5", "retried 1 item", "failed ready running delayed ready"),
        ("release", "released 2 items", "failed failed ready ready ready"),
        ("release --state delayed", "released 1 item", "failed failed running ready ready"),
        ("delete", "deleted 5 items", ""),
        ("delete --state failed", "deleted 2 items", "running delayed ready"),
        ("delete --id 1 --id 5 --state ready", "deleted 1 item", "failed failed running delayed"),
        ("cancel --id 1", "cancelled 1 item", "cancelled failed running delayed ready"),
        ("cancel --state failed", "cancelled 2 items", "cancelled cancelled running delayed ready"),
        ("cancel --id 1 --state ready", "cancelled 0 items", "failed failed running delayed ready"),
    ],
)
async def test_changes(project, queue, call, said, left):
    assert (await project.run(*call.split(), "greeting", "--yes")).stdout == f"{said} of greeting\n"
    assert await states(queue) == left


async def test_json(project, queue):
    report = (await project.run("cancel", "greeting", "--yes", "--json")).json()
    assert report == {"queue": "greeting", "cancelled": 5}


async def test_without_a_terminal_it_takes_yes(project, queue):
    before = await states(queue)
    for verb in ("retry", "release", "delete", "cancel"):
        assert "--yes" in mistake(await project.run(verb, "greeting", input="y\n", code=2))
    assert await states(queue) == before


@pytest.mark.parametrize(
    ("answer", "code", "left"), [("y\n", 0, 0), ("\n", 1, 2), ("\x04", 130, 2)]
)
async def test_a_terminal_is_asked(project, queue, answer, code, left):
    terminal = Terminal(project, "delete", "greeting", "--state", "failed")
    await terminal.shows(r"Delete all failed items of queue 'greeting'\? \[y/N\]")
    terminal.type(answer)
    await terminal.finish(code)
    assert len(await queue.items("failed")) == left


async def test_pause_and_resume(project, app):
    async def ended():
        return (await project.run("cron", "--json")).json()["greeting"]["ended"]

    project.write_app(GREETER)
    await app.queue("greeting").create_item("a")
    await project.run("pause", "greeting")
    assert await ended() == "paused"
    assert "paused" in (await project.run("list")).stdout
    await project.run("resume", "greeting")
    assert await ended() == "empty"
    await project.run("pause", "greeting", "--for", 1000)
    assert (await app.health()).queues["greeting"].paused_until is not None


async def test_migrate(project):
    project.write_app(GREETER, migrate=False)
    assert "aioqueue migrate" in mistake(await project.run("cron", code=1))
    assert (await project.run("migrate", "--json")).json() == {"changed": True}
    assert "up to date" in (await project.run("migrate")).stdout
    await project.run("cron")


async def test_migrate_sql_needs_no_database(project, conn):
    project.write_app('print("importing")' + GREETER, migrate=False)
    await conn.execute((await project.run("migrate", "--sql", env={"AIOQUEUE_DSN": None})).stdout)
    await project.run("cron")


async def test_every_command_covers_a_second_database(project, own_server, make_app):
    async def report(*call):
        return (await project.run(*call, "--json")).json()

    project.write_app(GREETER, databases={"greeting": own_server.dsn})
    await project.run("migrate")
    [id] = (await report("add", "greeting", '"bad"'))["ids"]
    [near] = (await report("add", "near", "1"))["ids"]
    async with make_app(own_server.dsn) as far:
        assert await far.queue("greeting").number_of_items() == 1
    assert (await report("cron"))["greeting"]["failed"] == 1
    assert (await report("show", id))["state"] == "failed"
    assert (await report("retry", "greeting", "--yes"))["retried"] == 1
    assert [item["id"] for item in await report("items", "greeting")] == [id]
    queues = (await report("list"))["queues"]
    assert {name: each["ready"] for name, each in queues.items()} == {"greeting": 1, "near": 1}

    own_server.stop()
    assert (await report("show", near))["data"] == 1
    assert (await report("delete", "near", "--yes"))["deleted"] == 1
    assert "cannot reach" in mistake(await project.run("items", "greeting", code=1))
    assert "cannot reach" in mistake(await project.run("migrate", code=1))
    assert "incomplete" in (await project.run("list", code=1)).stderr
    assert "cannot reach" in (await project.run("health", code=3)).stdout
    assert "cannot reach" in (await project.run("cron", code=1)).stderr


async def test_cancel_reaches_a_running_item_however_far_it_is_overtaken(project, app):
    project.write_app()
    queue = app.queue("q")
    await queue.create_item(0)
    item = await queue.claim_item(600)
    await queue.create_items(range(25_000), run_at=item.created_at - timedelta(days=1))
    cancel = await project.run("cancel", "q", "--state", "running", "--yes")
    assert cancel.stdout == "cancelled 1 item of q\n"
    assert not await queue.renew_item(item)
