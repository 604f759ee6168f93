"""What a scenario is given: the server, the systems, and the way to repeat a trial."""

from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from benchmarks.database import Database
from benchmarks.process import Process, processes
from benchmarks.results import Runs, Sample
from benchmarks.systems import System

Trial = Callable[[], Awaitable[Sample]]
PEER_SECONDS = 2


@dataclass
class Lab:
    """One invocation of the suite."""

    server: Database
    systems: list[System]
    """aioqueue, then the peers."""
    runs: int
    quick: bool
    cleanup: AsyncExitStack
    settings: dict[str, dict[str, Any]] = field(default_factory=dict)
    """Each system's settings, once it has been used."""
    baseline: Runs = field(default_factory=dict)
    """The no-op drains measured so far, which several scenarios share."""
    _templates: dict[str, str] = field(default_factory=dict)

    def items(self, count: int, system: System | None = None, share: float = 1) -> int:
        """`count`, cut to two seconds at `share` of a peer's pace, and to a fiftieth when quick."""
        if system and system.pace:
            count = min(count, round(system.pace * share * PEER_SECONDS))
        return max(1, count // 50) if self.quick else count

    def seconds(self, seconds: float) -> float:
        """`seconds`, cut to a tenth and at most one when quick."""
        return min(1, seconds / 10) if self.quick else seconds

    async def interleave(self, trials: Mapping[str, Trial]) -> Runs:
        """Run each trial `runs` times, in turns, each round starting one further on."""
        labels = list(trials)
        runs: Runs = {label: [] for label in labels}
        for turn in range(self.runs if labels else 0):
            first = turn % len(labels)
            for label in labels[first:] + labels[:first]:
                runs[label].append(await trials[label]())
        return runs

    async def compare(self, trial: Callable[[System], Awaitable[Sample]]) -> Runs:
        """Interleave one trial over every system."""
        return await self.interleave({each.name: partial(trial, each) for each in self.systems})

    @asynccontextmanager
    async def fresh(
        self, system: System, drivers: int
    ) -> AsyncIterator[tuple[Database, list[Process]]]:
        """A new database with the system's empty tables, and drivers connected to it.

        Dropping it ends its autovacuum and forces a checkpoint, so the next trial inherits neither.
        """
        async with (
            self.server.scratch(await self.prepare(system)) as (_, dsn),
            Database.open(dsn) as database,
            processes(system, dsn, drivers) as started,
        ):
            yield database, started

    async def prepare(self, system: System) -> str:
        """The name of the database that the system's trials copy. It is made on first use."""
        if system.name not in self._templates:
            name, dsn = await self.cleanup.enter_async_context(self.server.scratch())
            async with processes(system, dsn, 1, install=True) as [installer]:
                self.settings[system.name] = installer.settings
            self._templates[system.name] = name
        return self._templates[system.name]
