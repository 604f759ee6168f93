"""Each example runs as its docstring says: one command enqueues, and cron does the work."""

import pytest


@pytest.fixture
def database(fresh_dsn, admin_dsn):
    """A new database, in which the examples may create tables."""
    return f"{admin_dsn.rpartition('/')[0]}/{fresh_dsn.rpartition('/')[2]}"


@pytest.fixture
def example(project, database):
    project.env["AIOQUEUE_DSN"] = database

    async def example(name):
        """Enqueue, and return a function that runs cron and gives what it printed."""
        await project.python("-m", f"examples.{name}").finish()

        async def cron(**env):
            return (await project.run("cron", "--app", f"examples.{name}:app", env=env)).stdout

        return cron

    return example


def lines(output, start):
    return [line for line in output.splitlines() if line.startswith(start)]


async def test_the_audit_log_writes_each_event_once_in_one_batch(example, connect, database):
    cron = await example("audit_log")
    assert (await cron()).count("UTC  editor published the page 'About us'") == 1
    assert "editor" not in await cron()
    rows = await (await connect(database)).fetch("select who, at, xmin from audit_log")
    assert [row["who"] for row in rows] == ["editor", "editor", "admin"]
    assert all(row["at"] for row in rows)
    assert len({row["xmin"] for row in rows}) == 1


async def test_the_store_locator_waits_out_an_outage_and_keeps_order(example):
    cron = await example("store_locator")
    down = await cron(LOCATOR_DOWN="1")
    assert "suspended" in down
    assert not lines(down, "store ")
    up = await cron()
    assert lines(up, "logged in") == ["logged in"]
    assert lines(up, "store 7") == ["store 7 is listed", "store 7 is hidden"]
    assert len(lines(up, "store ")) == 4


async def test_a_site_is_published_after_all_its_pages(example):
    cron = await example("default_content")
    *pages, last = lines(await cron(), "example.org:")
    assert len(set(pages)) == 6
    assert last == "example.org: published"


async def test_each_report_worker_has_its_own_budget(example):
    cron = await example("reports")
    output = await cron()
    assert len(lines(output, "Statement for month")) == 12
    assert len(lines(output, "Preview for month")) <= 8
    assert "deadline" in output
