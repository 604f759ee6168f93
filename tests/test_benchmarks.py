"""The benchmark harness runs, and its checks can fail. Nothing here judges speed."""

import json
import subprocess
import sys
from contextlib import AsyncExitStack
from dataclasses import asdict
from xml.etree import ElementTree

import pytest

from benchmarks import backlog
from benchmarks.chart import ORANGE, draw
from benchmarks.database import Database
from benchmarks.errors import WrongResult
from benchmarks.lab import Lab
from benchmarks.results import BEST_PEER, BEST_PYTHON, Result, Target, figure
from benchmarks.systems import AIOQUEUE, ROOT

RATES = {"aioqueue": [90, 100, 500], "pgqueuer": [20], "oban": [10], "graphile": [125]}
RUNS = {name: [{"rate": rate} for rate in rates] for name, rates in RATES.items()}


def benchmarks(*arguments):
    command = [sys.executable, "-m", "benchmarks", *map(str, arguments)]
    return subprocess.run(command, cwd=ROOT, capture_output=True, text=True)


@pytest.fixture
async def lab(admin_dsn):
    async with Database.open(admin_dsn) as server, AsyncExitStack() as cleanup:
        yield Lab(server, [AIOQUEUE], runs=1, quick=True, cleanup=cleanup)


def test_a_smoke_run_saves_results_that_can_be_redrawn(postgres, tmp_path):
    names = ["drain", "cost", "bulk", "latency", "keys", "empty-cron"]
    saved, chart, again = tmp_path / "run.json", tmp_path / "run.svg", tmp_path / "again.svg"
    databases = postgres.sql("select datname from pg_database order by 1")

    options = ["--dsn", postgres.admin_dsn, "--json", saved, "--chart", chart]
    ran = benchmarks(*names, "--quick", "--peers", "none", *options)

    assert ran.returncode == 0, ran.stdout + ran.stderr
    assert postgres.sql("select datname from pg_database order by 1") == databases
    report = json.loads(saved.read_text())
    assert [each["name"] for each in report["scenarios"]] == names
    assert report["hardware"]["cores"] and report["versions"]["aioqueue"]
    for each in (one for scenario in report["scenarios"] for one in scenario["figures"]):
        assert each["title"] in ran.stdout
        assert "aioqueue" in [row["label"] for row in each["rows"]]
    for private in (str(ROOT), sys.prefix, "postgresql://"):
        assert private not in saved.read_text()

    assert benchmarks("--redraw", saved, "--chart", again).returncode == 0
    assert again.read_text() == chart.read_text()
    assert "No-op drain" in ElementTree.parse(chart).getroot().itertext()


@pytest.mark.parametrize(
    ("batches", "complaint"),
    [
        ([{"first": 0, "count": 9}], "1 of 10 items never ran"),
        ([{"first": 0, "count": 10}, {"first": 3, "count": 2}], "2 items ran more than once"),
        ([{"first": 0, "count": 10}, {"count": 1}], "ran that were delayed, blocked or held"),
    ],
)
async def test_a_drain_fails_unless_each_item_ran_once(lab, batches, complaint):
    async def fill(producer):
        for batch in batches:
            await producer.call("add", **batch)

    with pytest.raises(WrongResult, match=complaint):
        await backlog.drain(lab, 10, fill=fill)


async def test_a_drain_fails_while_the_database_holds_an_item(lab, monkeypatch):
    async def fill(producer):
        await producer.call("fill", count=10)
        await producer.call("add", count=1, delay=3600)

    monkeypatch.setattr(backlog, "STALL_SECONDS", 0)
    with pytest.raises(WrongResult, match=r"the database holds \d+ instead of 0"):
        await backlog.drain(lab, 10, fill=fill)


@pytest.mark.parametrize(
    ("target", "status", "measured"),
    [
        (Target(">=", 5, BEST_PYTHON), "met", 5),
        (Target(">=", 1, BEST_PEER), "missed", 0.8),
        (Target("<", 100), "missed", 100),
        (Target(">=", 1, "awa"), "skipped", None),
    ],
)
def test_the_median_is_held_to_the_target(target, status, measured):
    drain = figure("Drain", "items/s", RUNS, "rate", target)
    assert [(each.status, each.measured) for each in drain.verdicts] == [(status, measured)]
    assert Result("drain", "Drain", 1, [drain]).passed == (status != "missed")


def test_the_chart_joins_reports_and_shows_where_we_lose():
    def report(name, title):
        drain = figure(title, "items/s", RUNS, "rate", Target(">=", 2, "graphile"))
        return {
            "hardware": {"cores": 2, "cpu": "<cpu>", "memory_gb": 8},
            "postgres": {"server_version": "15.1", "fsync": "on"},
            "quick": False,
            "scenarios": [asdict(Result(name, title, 1, [drain]))],
        }

    svg = ElementTree.fromstring(draw([report("a", "Old"), report("b", "B"), report("a", "New")]))
    assert {"New", "B", "missed: >= 2x graphile (0.8x)"} <= set(svg.itertext())
    assert "Old" not in svg.itertext()
    assert len(svg.findall(f"*[@fill='{ORANGE}']")) == 2
