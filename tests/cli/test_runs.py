"""`cron` and `run`: what they print, log and exit with."""

import re

import pytest

from tests.cli.support import GATED, GREETER, NASTY, NASTY_AS_TEXT, Terminal

RAISER = """
@app.worker("raiser", max_attempts=1)
async def raiser(data: str):
    raise RuntimeError(data)
"""


async def test_cron_prints_a_plain_line_for_each_queue(project, app):
    project.write_app(GREETER)
    await app.queue("greeting").create_items(["a", "bad", "b"])
    cron = await project.run("cron")
    assert re.fullmatch(
        r"hello a\nhello b\ngreeting: 2 done, 1 failed in [\d.]+ s \(empty\)\n", cron.stdout
    )
    assert await app.queue("greeting").number_of_items() == 0


async def test_cron_takes_queues_and_can_be_quiet(project, app):
    project.write_app(GREETER + RAISER)
    await app.queue("raiser").create_item("a")
    cron = await project.run("cron", "greeting", "--quiet")
    assert (cron.stdout, cron.stderr) == ("", "")
    assert await app.queue("raiser").number_of_items() == 1


async def test_json_has_standard_output_to_itself(project, app):
    project.write_app('print("importing")\nos.system("echo from a child")\n' + GREETER)
    await app.queue("greeting").create_items(["a", "b"])
    run = await project.run("run", "greeting", "--items-limit", 1, "--lease-time", 5, "--json")
    [(name, report)] = run.json().items()
    assert (name, report["done"], report["ended"], report["error"]) == (
        "greeting",
        1,
        "limit",
        None,
    )
    assert {"retried", "failed", "requeued", "released", "seconds"} < report.keys()
    assert run.stderr == "importing\nfrom a child\nhello a\n"


async def test_run_keeps_to_its_time_limit(project, app):
    project.write_app("""
        @app.worker("slow", grace=0.1)
        async def slow(data: int):
            await asyncio.sleep(100)
    """)
    await app.queue("slow").create_item(1)
    run = await project.run("run", "slow", "--time-limit", 1, "--json")
    assert run.json()["slow"]["ended"] == "deadline"


async def test_a_suspended_queue_is_no_error_but_one_that_cannot_start_is(project, app):
    project.write_app("""
        @app.worker("down")
        async def down(data: int):
            raise SuspendQueue("later")

        @app.worker("broken")
        class Broken(QueueWorker[int]):
            async def setup(self):
                raise RuntimeError("no licence")

            async def process_item(self, data): ...
    """)
    await app.queue("down").create_item(1)
    await project.run("cron")
    await app.queue("broken").create_item(1)
    cron = await project.run("cron", "--json", code=1)
    assert {name: part["ended"] for name, part in cron.json().items()} == {
        "down": "suspended",
        "broken": "error",
    }
    assert re.search("Error: queue 'broken' .*no licence", cron.stderr)


async def test_a_failure_is_logged_with_its_traceback_as_text(project, app):
    project.write_app(RAISER)
    await app.queue("raiser").create_item(NASTY + "\n2030-01-01 forged")
    log = (await project.run("cron")).stderr
    assert "Traceback" in log
    assert "in raiser" in log
    assert NASTY_AS_TEXT in log
    assert "\x1b" not in log
    assert "\n2030" not in log


async def test_an_apps_own_logging_is_left_alone(project, app):
    project.write_app('import logging\nlogging.basicConfig(filename="own.log")\n' + RAISER)
    await app.queue("raiser").create_item("oops")
    assert (await project.run("cron")).stderr == ""
    assert "RuntimeError: oops" in (project.path / "own.log").read_text()


@pytest.mark.parametrize(("options", "shown"), [([], True), (["--log-level", "error"], False)])
async def test_log_level(project, app, options, shown):
    project.write_app("""
        import logging

        @app.worker("chatty")
        async def chatty(data: int):
            logging.getLogger("shop").info("sold")
    """)
    await app.queue("chatty").create_item(1)
    assert ("INFO shop: sold" in (await project.run("cron", *options)).stderr) == shown


async def test_away_from_a_terminal_it_runs_on_uvloop_without_rich(project, app):
    pytest.importorskip("uvloop")
    project.write_app("""
        @app.worker("probe")
        async def probe(data: int):
            print(type(asyncio.get_running_loop()).__module__, "rich" in sys.modules)
    """)
    await app.queue("probe").create_item(1)
    assert (await project.run("cron")).stdout.startswith("uvloop False\n")


async def test_it_runs_without_uvloop(project, app):
    project.write_app('sys.modules["uvloop"] = None\n' + GREETER)
    await app.queue("greeting").create_item("a")
    assert "1 done" in (await project.run("cron")).stdout


async def test_a_terminal_gets_live_progress_and_a_table(project, app):
    project.write_app(GREETER + GATED)
    await app.queue("greeting").create_items(["a", "b", "bad"])
    await app.queue("gated").create_item(1)
    terminal = Terminal(project, "cron")
    await terminal.shows("Greetings .* 2 done.* 1 failed")
    await terminal.shows("gated .*/100 s +0 done, 1 running")
    project.write("go", "")
    await terminal.finish()
    assert re.search(
        r"queue +done +retried +failed +requeued +released +time +ended", terminal.text
    )
    assert re.search(r"greeting +2 +0 +1 +0 +0 +[\d.]+ s +empty", terminal.text)


async def test_a_terminal_shows_names_titles_and_errors_as_text(project, app):
    project.write_app(f"""
        @app.worker({NASTY!r}, max_attempts=1)
        async def raiser(data: str):
            print("[/unbalanced]", end="", flush=True)
            raise RuntimeError(data)
    """)
    await app.queue(NASTY).create_item(NASTY)
    terminal = await Terminal(project, "cron").finish()
    assert f"RuntimeError: {NASTY_AS_TEXT}" in terminal.text
    assert re.search(re.escape(NASTY_AS_TEXT) + " +0 +0 +1 ", terminal.text)
    assert not {"\x07", "\x9b", "\u202e"} & set(terminal.raw)
