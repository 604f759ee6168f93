"""The command line and the dashboard, with a million items waiting."""

import asyncio
import json
import re
import subprocess
import sys
import tempfile
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from time import perf_counter

import httpx

from aioqueue import App
from benchmarks.interfaces.features import RATE, nothing
from benchmarks.interfaces.lab import Lab, Row, expect, notes, seconds, warm
from tests.support.addresses import HOST, free_port

COMMAND = (sys.executable, "-m", "aioqueue")
PAGES = ("", "queue?name=q", "item?id=5", "failures", "workers", "schedules")
REFRESH = 2  # seconds between an open page's updates


def command(*arguments: str) -> float:
    """The milliseconds that a command takes."""
    began = perf_counter()
    done = subprocess.run([*COMMAND, *arguments], capture_output=True, text=True)
    if done.returncode not in (0, 3):  # 3 is health's "not ok"
        raise RuntimeError(f"aioqueue {arguments[0]} failed: {done.stderr}")
    return (perf_counter() - began) * 1000


@asynccontextmanager
async def dashboard(dsn: str) -> AsyncIterator[httpx.AsyncClient]:
    options = ("--dsn", dsn, "--host", HOST, "--port", str(free_port()))
    process = await asyncio.create_subprocess_exec(
        *COMMAND, "dashboard", *options, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
    )
    try:
        said = (await asyncio.wait_for(process.stdout.readline(), 30)).decode()
        if not (url := re.search(r"http://\S+/", said)):
            raise RuntimeError(f"the dashboard did not start: {said}")
        async with httpx.AsyncClient(base_url=url[0], timeout=30, trust_env=False) as client:
            yield client
    finally:
        process.terminate()
        await process.wait()


async def watch(client: httpx.AsyncClient) -> None:
    while True:
        (await client.get("", headers={"X-Live": "1"})).raise_for_status()
        await asyncio.sleep(REFRESH)


async def backlog(lab: Lab) -> AsyncIterator[Row]:
    count, where = lab.sized(1_000_000), ("--dsn", lab.dsn)
    app = App(lab.dsn)
    app.worker("q")(nothing)
    async with app, dashboard(lab.dsn) as client:
        await warm(app)
        await client.get("")
        yield Row("start-up: --help", command("--help"), "ms")
        empty = {name: command(name, *where) for name in ("list", "health")}
        yield Row("start-up: list, with no items", empty["list"], "ms")

        with tempfile.TemporaryDirectory() as directory:
            path = Path(directory, "items.jsonl")
            path.write_text((json.dumps(vars(notes(1)[0])) + "\n") * count)
            took = command("add", "q", "--file", str(path), *where)
        expect("add --file", await app.queue("q").number_of_items(), count)
        yield Row("add --file", count / took * 1000, RATE)

        for name, before in empty.items():
            yield Row(f"{name}, beyond start-up", command(name, *where) - before, "ms", 200)
        yield Row("app.health()", await seconds(app.health()) * 1000, "ms", 200)
        for page in PAGES:
            response = (await client.get(page)).raise_for_status()
            yield Row(f"dashboard /{page}", response.elapsed.total_seconds() * 1000, "ms", 200)

        # Quiet, watched, watched, quiet: a steady drift falls on both alike.
        share, spent = count // 5, {False: 0.0, True: 0.0}
        await app.run("q", items_limit=share // 4)
        for watched in (False, True, True, False):
            watcher = asyncio.create_task(watch(client) if watched else asyncio.Event().wait())
            spent[watched] += await seconds(app.run("q", items_limit=share))
            if not watcher.cancel():
                watcher.result()
        expect("left", await app.queue("q").number_of_items(), count - 4 * share - share // 4)
        yield Row("drain of the backlog", 2 * share / spent[False], RATE)
        yield Row("lost to an open dashboard", 100 - 100 * spent[False] / spent[True], "%", 5)
