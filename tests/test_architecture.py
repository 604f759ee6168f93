"""The package's shape: its layers, and its public names."""

import ast
from pathlib import Path

import pytest

import aioqueue

PACKAGE = Path(aioqueue.__file__).parent
# A part may import itself and the layers below it.
LAYERS = [
    {"__main__"},
    {"_cli"},
    {"dashboard", "testing"},
    {"integrations"},
    {"__init__"},
    {"_app"},
    {"_monitoring", "_queue", "_engine"},
    {"_databases"},
    {"_session"},
    {"_workers", "_storage", "_embedded"},
    {"_concurrency"},
    {"_model"},
]
DEPTH = {part: depth for depth, layer in enumerate(LAYERS) for part in layer}

NAMES = """
    AioqueueError App BatchWorker ConfigurationError DatabaseError DatabaseUnavailable
    DelayedRequeue FailItem FailureGroup Health InvalidArgument Item LeaseLost PayloadError
    Queue QueueHealth QueueReport QueueWorker RawJSON Report Requeue RunInfo ScheduleInfo
    SchemaError State SuspendQueue SyncQueue Throughput UnknownQueue WorkerDefinition complete
    complete_sync current_item current_items set_progress worker
"""
APP = """
    around_create around_items before_cron cron cron_runs dsn failures get_item health include
    looking migrate migration_sql overridden preview_item preview_items processes provide queue
    run schedule schedules service throughput worker workers working
"""
QUEUE = """
    cancel_items claim_item claim_items create_item create_items create_queue delay_item
    delete_item delete_items delete_queue get_item items number_of_items pause release_item
    release_items renew_item resume retry_failed sync wait_for
"""


def imports():
    """Each (part of the package, dotted name that it imports)."""
    for file in PACKAGE.rglob("*.py"):
        part = file.relative_to(PACKAGE).parts[0].removesuffix(".py")
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.Import):
                yield from ((part, alias.name) for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                assert node.level == 0, f"{file} has a relative import"
                yield from ((part, f"{node.module}.{alias.name}") for alias in node.names)


def internal_imports():
    for part, name in imports():
        package, target, *_ = [*name.split("."), ""]
        if package == "aioqueue":
            yield part, target if target in DEPTH else "__init__"


def test_imports_go_one_way():
    pairs = set(internal_imports())
    assert ("_engine", "_storage") in pairs
    assert not {(a, b) for a, b in pairs if a != b and DEPTH[a] >= DEPTH[b]}


@pytest.mark.parametrize("part", ["_cli", "dashboard"])
def test_interfaces_go_through_the_public_api(part):
    used = {target for source, target in internal_imports() if source == part}
    assert "__init__" in used
    assert used <= {part, "__init__", "_model", "dashboard", "integrations"}


def test_only_storage_talks_to_the_driver():
    assert {part for part, name in imports() if name.startswith("asyncpg")} == {"_storage"}


def test_the_public_names():
    assert aioqueue.__all__ == NAMES.split()


@pytest.mark.parametrize(
    ("cls", "names"),
    [
        (aioqueue.App, APP),
        (aioqueue.Queue, QUEUE),
        (aioqueue.SyncQueue, QUEUE.replace(" sync", "")),
    ],
    ids=["App", "Queue", "SyncQueue"],
)
def test_the_public_methods(cls, names):
    assert [name for name in dir(cls) if not name.startswith("_")] == names.split()
