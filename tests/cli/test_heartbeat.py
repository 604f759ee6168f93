"""What `work` shows to whatever runs it: a heartbeat file, and prints as they happen."""

import time

import pytest

from tests.cli.support import GREETER, mistake
from tests.support import eventually

BLOCKER = """
@app.worker("block")
async def block(data: int):
    os.write(1, b"blocking\\n")
    while not os.path.exists("go"):
        time.sleep(0.01)
"""


@pytest.mark.parametrize("options", [[], ["--processes", 2]], ids=str)
async def test_the_file_goes_stale_while_a_loop_hangs(project, app, options):
    project.write_app("import time" + BLOCKER)
    file = project.path / "alive"
    work = project.spawn("work", "--heartbeat-file", file, *options)
    await work.line("working on")
    await app.queue("block").create_item(1)
    await work.line("blocking")
    await eventually(lambda: time.time() - file.stat().st_mtime > 3)
    project.write("go", "")
    freed = time.time()
    await eventually(lambda: file.stat().st_mtime > freed)
    work.terminate()
    await work.finish()


async def test_it_beats_through_an_outage_and_replaces_a_removed_file(project, app, relay):
    project.write_app(GREETER, dsn=relay.dsn)
    file = project.path / "alive"
    await project.spawn("work", "--heartbeat-file", file).line("working on")
    relay.cut()
    file.unlink()
    cut = time.time()
    await eventually(lambda: file.exists() and file.stat().st_mtime > cut + 1)


async def test_a_file_that_cannot_be_written(project):
    project.write_app(GREETER)
    work = await project.run("work", "--heartbeat-file", "absent/alive", code=1)
    assert "cannot write --heartbeat-file" in mistake(work)


async def test_prints_reach_a_pipe_at_once(project, app):
    project.write_app(GREETER)
    work = project.spawn("work", env={"PYTHONUNBUFFERED": None})
    await work.line("working on")
    await app.queue("greeting").create_item("a")
    await work.line("hello a")
