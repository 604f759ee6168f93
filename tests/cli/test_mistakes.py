"""Finding the app, and the one line that each mistake gets."""

from importlib.metadata import version

import pytest

from tests.cli.support import GREETER, mistake


async def test_version_and_help(project):
    assert (await project.run("--version")).stdout == f"aioqueue {version('aioqueue')}\n"
    assert "cron " in (await project.run("--help")).stdout
    assert "Commands:" in (await project.run(code=2)).stderr


async def test_the_option_beats_the_variable_which_beats_pyproject(project):
    for name in ("option", "variable", "file"):
        project.write_app(GREETER.replace('"greeting"', repr(name))).rename(
            project.path / f"by_{name}.py"
        )
    project.write("pyproject.toml", '\ufeff[tool.aioqueue]\r\napp = "by_file:app"\r\n')
    project.env["AIOQUEUE_APP"] = "by_variable:app"
    assert [*(await project.run("cron", "--json", "--app", "by_option")).json()] == ["option"]
    assert [*(await project.run("cron", "--json")).json()] == ["variable"]
    del project.env["AIOQUEUE_APP"]
    assert [*(await project.run("cron", "--json")).json()] == ["file"]


async def test_dsn_overrides_the_apps_database(project, app, dsn, relay):
    relay.cut()
    project.write_app(GREETER, dsn=relay.dsn)
    await app.queue("greeting").create_item("a")
    assert "hello a" in (await project.run("cron", "--dsn", dsn)).stdout


@pytest.mark.parametrize(
    ("call", "advice"),
    [
        (["cron", "--app", "nowhere:app"], "check --app"),
        (["cron", "--app", "tasks:ap"], "try --app tasks:app"),
        (["cron", "--app", "tasks:greet"], "try --app tasks:app"),
        (["cron", "--app", "tasks.py"], "write module:attr"),
        (["cron", "--dsn", ""], "--dsn is empty"),
        (["cron", "greting"], "the app has 'greeting'"),
        (["run", "greting"], "the app has 'greeting'"),
        (["work", "greting"], "the app has 'greeting'"),
        (["work", "greting", "--processes", 2], "the app has 'greeting'"),
        (["work", "--stop-timeout", "nan"], "--stop-timeout must be"),
        (["run"], "QUEUE"),
        (["run", "greeting", "--time-limit", -1], "must be at least 0"),
        (["--app", "tasks", "list"], "Options follow the command"),
        (["crone"], "No such command"),
        (["items", "greeting", "--state", "lost"], "'ready'"),
        (["show", 2**63], "an id must be"),
        (["add", "greeting"], "either one JSON value or --file"),
        (["add", "greeting", "{id: 1}"], "quote it"),
        (["add", "greeting", ""], "not valid JSON"),
        (["add", "greeting", "--file", "absent"], "No such file"),
        (["add", "greeting", "1", "--run-at", "2030-01-01T09:00"], "with its offset"),
        (["add", "greeting", "1", "--priority", 5], "from -4 to 4"),
        (["add", "", "1"], "a queue name must be"),
    ],
    ids=str,
)
async def test_a_wrong_call(project, call, advice):
    project.write_app(GREETER)
    assert advice in mistake(await project.run(*call, code=2))


@pytest.mark.parametrize("call", [["items", "greting"], ["retry", "greting", "--yes"]], ids=str)
async def test_finding_nothing_in_an_unknown_queue_gets_a_warning(project, app, call):
    project.write_app(GREETER)
    assert "no worker for queue 'greting'" in (await project.run(*call)).stderr


async def test_no_app(project):
    assert "pass --app" in mistake(await project.run("cron", code=2))


async def test_a_fault_in_the_apps_own_code_gets_its_traceback(project):
    project.write_app("import absent_library")
    log = (await project.run("cron", code=1)).stderr
    assert 'tasks.py", line 5' in log.splitlines()[1]
    assert log.endswith("failed: No module named 'absent_library'\n")


@pytest.mark.parametrize("call", [["cron"], ["work"], ["list"], ["health"]], ids=str)
async def test_no_database(project, call):
    project.write_app(GREETER)
    assert "AIOQUEUE_DSN" in mistake(await project.run(*call, env={"AIOQUEUE_DSN": None}, code=1))


@pytest.mark.parametrize(
    "call",
    [["cron"], ["work"], ["work", "--processes", 2], ["list"], ["show", 1], ["add", "q", 1]],
    ids=str,
)
async def test_an_unreachable_server(project, relay, call):
    project.write_app(GREETER)
    relay.cut()
    dsn = "postgresql://shop:s3cret@" + relay.dsn.rpartition("@")[2]
    line = mistake(await project.run(*call, "--dsn", dsn, code=1))
    assert "check that it is running" in line
    assert "s3cret" not in line


@pytest.mark.parametrize(
    ("call", "module", "extra"),
    [
        (["work", "--metrics-port", 0], "prometheus_client", "prometheus"),
        (["work", "--metrics-port", 0, "--processes", 2], "prometheus_client", "prometheus"),
        (["dashboard", "--port", 0], "starlette", "dashboard"),
        (["dashboard", "--port", 0], "uvicorn", "dashboard"),
    ],
    ids=str,
)
async def test_a_missing_extra(project, app, call, module, extra):
    project.write_app(f"sys.modules[{module!r}] = None")
    assert f"[{extra}]" in mistake(await project.run(*call, code=1))
