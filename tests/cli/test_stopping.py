"""Signals, and handlers that will not stop."""

import signal

import pytest

from tests.cli.support import GATED, Terminal
from tests.support import eventually

COMMANDS = [["cron"], ["run", "gated"], ["work"], ["work", "--processes", 1]]
each_command = pytest.mark.parametrize("command", COMMANDS, ids=str)

STUBBORN = """
@app.worker("gated", cron_time={cron_time})
async def stubborn(data: int):
    print("started")
    while True:
        try:
            await asyncio.sleep(1000)
        except BaseException:
            pass
"""
BLOCKING = """
@app.worker("gated", cron_time=100)
{kind} blocking(data: int):
    print("started")
    time.sleep(1000)
"""


@each_command
@pytest.mark.parametrize("how", ["terminate", "interrupt"])
async def test_a_signal_lets_the_running_item_finish(project, app, command, how):
    project.write_app(GATED, stop_timeout=100)
    _, second = await app.queue("gated").create_items([1, 2])
    process = project.spawn(*command, "--log-level", "debug")
    await process.line("started 1")
    getattr(process, how)()
    await process.line("stopping", stream="stderr")
    if "--processes" in command:
        await process.line("stopping", stream="stderr")
    project.write("go", "")
    await process.finish()
    assert [(item.id, item.state) for item in await app.queue("gated").items()] == [
        (second, "ready")
    ]


async def test_after_stop_timeout_an_item_keeps_its_place_and_attempts(project, app):
    project.write_app(GATED, stop_timeout=1000)
    await app.queue("gated").create_item(1)
    work = project.spawn("work", "--stop-timeout", 0.1)
    await work.line("started")
    work.terminate()
    await work.finish()
    [item] = await app.queue("gated").items()
    assert (item.state, item.attempt) == ("ready", 1)


@pytest.mark.parametrize("command", [["cron"], ["work"]], ids=str)
async def test_a_second_signal_exits_at_once_even_from_a_blocked_loop(project, app, command):
    project.write_app(BLOCKING.format(kind="async def"), stop_timeout=1000)
    await app.queue("gated").create_item(1)
    process = project.spawn(*command)
    await process.line("started")
    process.send_signal(signal.SIGINT)
    process.send_signal(signal.SIGTERM)
    assert await process.wait() in (130, 143)


# Gets stuck while it writes the line about stopping, and so holds the display's lock.
STUCK_WRITING = """
import sys

def write(text, write=sys.stdout.write):
    write(text)
    sys.__stdout__.flush()
    if "stopping" in text:
        time.sleep(1000)

sys.__stdout__.write = write
"""


@pytest.mark.parametrize("trouble", ["", STUCK_WRITING], ids=["waiting", "stuck writing"])
async def test_a_second_signal_gives_the_terminal_its_cursor_back(project, app, trouble):
    project.write_app(GATED + trouble, stop_timeout=1000)
    await app.queue("gated").create_item(1)
    terminal = Terminal(project, "cron")
    await terminal.shows("1 running")
    terminal.process.interrupt()
    await terminal.shows("stopping")
    terminal.process.interrupt()
    await terminal.finish(130)
    assert terminal.raw.rindex("\x1b[?25h") > terminal.raw.rindex("\x1b[?25l")


@pytest.mark.parametrize("command", [["cron"], ["work"]], ids=str)
async def test_a_handler_that_ignores_cancellation_cannot_hold_up_a_stop(project, app, command):
    project.write_app(STUBBORN.format(cron_time=100), stop_timeout=0.1)
    await app.queue("gated").create_item(1)
    process = project.spawn(*command)
    await process.line("started")
    process.terminate()
    await process.wait()
    assert "ignores cancellation" in process.stderr
    assert await app.queue("gated").number_of_items() == 1


async def test_nor_can_it_keep_cron_alive_after_the_deadline(project, app):
    project.write_app(STUBBORN.format(cron_time=1))
    await app.queue("gated").create_item(1)
    assert (await project.run("cron", "--json")).json()["gated"]["ended"] == "deadline"


@pytest.mark.parametrize("kind", ["def", "async def"])
async def test_a_stop_gives_up_on_a_thread_or_a_blocked_loop(project, app, kind):
    project.write_app(BLOCKING.format(kind=kind), stop_timeout=0.1)
    await app.queue("gated").create_item(1)
    work = project.spawn("work")
    await work.line("started")
    work.terminate()
    await work.finish(1)
    assert "gave up waiting" in work.stderr
    assert await app.queue("gated").number_of_items() == 1


async def test_work_can_be_stopped_while_the_server_is_silent(project, relay):
    project.write_app("""
        def address():
            print("connecting")
            return os.environ["AIOQUEUE_DSN"]

        app = App(address, stop_timeout=1000)
    """)
    relay.freeze()
    work = project.spawn("work", env={"AIOQUEUE_DSN": relay.dsn + "?connect_timeout=1000"})
    await work.line("connecting")
    work.terminate()
    await work.finish()


async def test_a_handlers_forked_child_can_be_terminated(project, app):
    project.write_app("""
        import multiprocessing

        @app.worker("forking")
        def forking(data: int):
            fork = multiprocessing.get_context("fork")
            child = fork.Process(target=time.sleep, args=[1000])
            child.start()
            child.terminate()
            child.join()
    """)
    await app.queue("forking").create_item(1)
    work = project.spawn("work")

    async def drained():
        return not await app.queue("forking").number_of_items()

    await eventually(drained)
    await app.queue("forking").create_item(2)
    await eventually(drained)
    assert "stopping" not in work.stderr
