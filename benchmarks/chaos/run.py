"""One chaos run, from an empty server to its ledger."""

import asyncio
import signal
import tempfile
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from time import monotonic

import aioqueue
from benchmarks.chaos.faults import WEIGHTS, Node, Saboteur
from benchmarks.chaos.ledger import Ledger
from benchmarks.chaos.producer import ROUND
from tests.support.postgres import ROLE, Server
from tests.support.project import Project
from tests.support.relay import Relay

STALL_SECONDS = 30
WORK = ("aioqueue", "work", "--app", "benchmarks.chaos.worker:app")

# Completes with whatever claims the items have now, and never says no.
UNFENCED = f"""
set role {ROLE};
alter function aioqueue.complete rename to fenced_complete;
create function aioqueue.complete(queue text, ids bigint[], claims bigint[], keep float8)
returns boolean language sql as $$
    select aioqueue.fenced_complete($1, array_agg(id), array_agg(claim), keep)
    from aioqueue.items where id = any(ids);
    select true
$$
"""


@dataclass(frozen=True)
class Settings:
    """The full form. Items and faults are spread over `seconds`."""

    items: int = 200_000
    faults: int = 100
    seconds: int = 80
    workers: int = 4
    producers: int = 2
    seed: int = 1
    kinds: Sequence[str] = tuple(WEIGHTS)
    break_fencing: bool = False


async def run(settings: Settings) -> Ledger:
    """Start a Postgres, run the workload under faults, and return what happened."""
    with ExitStack() as stack:
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="aioqueue-chaos-")))
        server = stack.enter_context(Server(fsync="on"))
        app = aioqueue.App(server.dsn)
        await app.migrate()
        server.sql(f"set role {ROLE}; create table aioqueue.books (item bigint)")
        if settings.break_fencing:
            server.sql(UNFENCED)
        project = stack.enter_context(Project(directory))

        def node(role: str, *command: object) -> Node:
            return Node(project, stack.enter_context(Relay(server.dsn)), role, *command)

        workers = [node(f"worker{number}", *WORK) for number in range(settings.workers)]
        producers = []
        for number in range(settings.producers):
            share = len(range(number, settings.items, settings.producers))
            arguments = number, share, settings.seconds, settings.seed
            producers.append(node(f"producer{number}", "benchmarks.chaos.producer", *arguments))
        for group in (workers, producers):
            await asyncio.gather(*(each.start() for each in group))

        saboteur = Saboteur(server, workers + producers, settings.seed)
        await saboteur.run(settings.kinds, settings.faults, settings.seconds)
        for each in producers:
            await each.process.finish(timeout=60 + settings.seconds + settings.items / 1000)
        async with app:
            left = await _leftovers([app.queue(name) for name in dict(ROUND)])
        await asyncio.gather(*(each.end(signal.SIGTERM) for each in workers))

        books = [item for (item,) in server.sql("table aioqueue.books")]
        ledger = Ledger(faults=saboteur.faults, books=books, left=left, workers=settings.workers)
        ledger.deadlocks = server.log.read_text(errors="replace").count("deadlock detected")
        ledger.read(directory)
        return ledger


async def _leftovers(queues: list[aioqueue.Queue[int]]) -> list[str]:
    """Wait for as long as the queues keep shrinking, then describe what is left."""
    fewest, shrank = float("inf"), monotonic()
    while fewest and monotonic() < shrank + STALL_SECONDS:
        if (count := sum([await queue.number_of_items() for queue in queues])) < fewest:
            fewest, shrank = count, monotonic()
        await asyncio.sleep(0.2)
    return [f"item {item.data}: {item}" for queue in queues for item in await queue.items()]
