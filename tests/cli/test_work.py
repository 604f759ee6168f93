"""`work`, in one process and in several."""

import os
import signal
import socket

import psutil
import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.cli.support import GATED, GREETER, fetch, mistake
from tests.support import eventually


def is_gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


async def start(project, *options):
    work = project.spawn("work", "--processes", 2, *options)
    await work.line("working on")
    return work, psutil.Process(work.pid).children()


async def test_work_says_when_it_works_and_takes_only_the_named_queues(project, app):
    project.write_app(GREETER + GATED)
    await app.queue("gated").create_item(1)
    work = project.spawn("work", "greeting")
    assert await work.line() == f"working on greeting (pid {work.pid})"
    await app.queue("greeting").create_item("a")
    await work.line("hello a")
    work.terminate()
    await work.finish()
    assert "started" not in work.stdout


async def test_each_process_works_and_all_stop_cleanly(project, app):
    project.write_app(GATED)
    work, children = await start(project)
    await app.queue("gated").create_items([1, 2])
    pids = {int((await work.line("started")).split()[-1]) for _ in children}
    assert pids == {child.pid for child in children}
    assert len(pids) == 2
    work.terminate()
    project.write("go", "")
    await work.finish()
    assert all(map(is_gone, children))
    assert await app.queue("gated").number_of_items() == 0


async def test_a_child_that_dies_is_replaced_with_backoff(project, app):
    project.write_app("""
        @app.worker("fatal", lease_time=1)
        async def fatal(data: bool):
            if data and len(os.listdir("deaths")) < 2:
                open(f"deaths/{os.getpid()}", "w").close()
                os._exit(7)
            print("survived")
    """)
    (project.path / "deaths").mkdir()
    await app.queue("fatal").create_item(True)
    work = project.spawn("work", "--processes", 1)
    assert "code 7; starting another in 0.5 s" in await work.line("ERROR", stream="stderr")
    assert "code 7; starting another in 1 s" in await work.line("starting", stream="stderr")
    await work.line("survived")
    work.terminate()
    await work.finish()


async def test_a_child_that_cannot_start_is_an_error(project, app):
    project.write_app("""
        @app.worker("needy")
        async def needy(data: int, missing: dict): ...
    """)
    work = await project.run("work", "--processes", 2, code=1)
    assert "missing" in work.stderr
    assert "cannot start" in work.stderr
    assert "starting another" not in work.stderr
    assert work.stdout == ""


async def test_so_is_one_that_can_no_longer_start(project, app):
    project.write_app(GREETER)
    work, children = await start(project)
    project.write_app("raise RuntimeError('a bad deploy')")
    children[0].kill()
    await work.finish(1, timeout=90)
    assert work.stderr.count("starting another") == 3
    assert is_gone(children[1])


async def test_a_child_is_replaced_during_an_outage(project, app, relay):
    project.write_app(GREETER)
    work = project.spawn("work", "--processes", 1, "--dsn", relay.dsn)
    await work.line("working on")
    relay.cut()
    psutil.Process(work.pid).children()[0].kill()
    await work.line("starting another", stream="stderr")
    await work.line("cannot reach", stream="stderr")
    relay.restore()
    await app.queue("greeting").create_item("a")
    await work.line("hello a")


async def test_children_stop_when_the_parent_is_killed(project, app):
    project.write_app(GATED, stop_timeout=0.1)
    work, children = await start(project)
    await app.queue("gated").create_item(1)
    await work.line("started")
    work.kill()
    await eventually(lambda: all(map(is_gone, children)))
    assert [item.state for item in await app.queue("gated").items()] == ["ready"]


async def test_a_second_signal_ends_the_children_too(project, app):
    project.write_app(GATED, stop_timeout=1000)
    work, children = await start(project)
    await app.queue("gated").create_item(1)
    await work.line("started")
    work.terminate()
    await work.line("stopping", stream="stderr")
    work.terminate()
    await work.finish(143)
    await eventually(lambda: all(map(is_gone, children)))


async def test_a_frozen_child_is_killed_in_the_end(project, app):
    project.write_app(GREETER, stop_timeout=0)
    work, children = await start(project)
    os.kill(children[0].pid, signal.SIGSTOP)
    work.terminate()
    await work.finish(1)
    await eventually(lambda: all(map(is_gone, children)))


@pytest.mark.parametrize("processes", [0, 2])
async def test_metrics_count_every_process_and_the_database_once(project, app, processes):
    project.write_app(GATED)
    work = project.spawn(
        "work", "--metrics-port", 0, *(["--processes", processes] if processes else [])
    )
    url = (await work.line("metrics on http://127.0.0.1:")).split()[-1]
    await app.queue("gated").create_item(0, delay=1000)
    await app.queue("gated").create_items(range(10))
    for _ in range(processes):
        await work.line("started")
    project.write("go", "")

    def values(name, **labels):
        return [
            sample.value
            for family in text_string_to_metric_families(fetch(url))
            for sample in family.samples
            if sample.name == name and labels.items() <= sample.labels.items()
        ]

    await eventually(lambda: sum(values("aioqueue_outcomes_total", outcome="done")) == 10)
    calls = values("aioqueue_handler_duration_seconds_count", queue="gated")
    assert (sum(calls), len(calls)) == (10, processes or 1)
    assert values("aioqueue_items", queue="gated", state="delayed") == [1]
    work.terminate()
    await work.finish()


@pytest.mark.parametrize("options", [[], ["--processes", 2]], ids=str)
async def test_a_metrics_port_that_is_taken(project, options):
    project.write_app(GREETER)
    with socket.create_server(("127.0.0.1", 0)) as taken:
        work = await project.run("work", "--metrics-port", taken.getsockname()[1], *options, code=1)
    assert "cannot serve metrics" in mistake(work)
