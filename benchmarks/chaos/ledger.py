"""What happened, in one append-only file for each process. A line survives `kill -9`."""

import json
import os
from dataclasses import dataclass, field
from math import inf
from pathlib import Path
from time import monotonic  # one clock for all of a machine's processes
from typing import Any


class Pen:
    """Writes one process's events."""

    def __init__(self, name: str) -> None:
        self._file = os.open(f"{name}.ledger", os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)

    def write(self, event: str, subject: object, *details: object) -> None:
        """Record an event, with the time."""
        os.write(self._file, json.dumps([monotonic(), event, subject, *details]).encode() + b"\n")


@dataclass(slots=True)
class Offer:
    """Items that a producer sent in one transaction."""

    queue: str
    items: list[int]
    keys: list[str] | None = None
    parents: list[int] = field(default_factory=list)
    fate: str = "unknown"
    """Or "committed" or "rolled back", once the producer knows."""


@dataclass(slots=True, eq=False)
class Call:
    """One call of a handler."""

    worker: str
    queue: str
    items: list[int]
    started: float
    finished: float = inf
    ended: float = inf
    raised: bool = False


@dataclass(slots=True)
class Fault:
    """One fault. `victim` is a process's name, or None for all of them."""

    kind: str
    victim: str | None
    began: float
    ended: float


@dataclass
class Ledger:
    """All that the checker gets to see."""

    offers: list[Offer] = field(default_factory=list)
    calls: list[Call] = field(default_factory=list)
    faults: list[Fault] = field(default_factory=list)
    books: list[int] = field(default_factory=list)
    """The rows that handlers wrote in the transactions that completed their items."""
    left: list[str] = field(default_factory=list)
    """Items still in the queue at the end."""
    deadlocks: int = 0
    workers: int = 1

    def read(self, directory: Path) -> None:
        """Add the events of every process."""
        for file in sorted(directory.glob("*.ledger")):
            offers: dict[Any, Offer] = {}
            calls: dict[Any, Call] = {}
            # What follows the last newline is a write that a kill cut short.
            for at, event, subject, *details in map(
                json.loads, file.read_bytes().split(b"\n")[:-1]
            ):
                match event:
                    case "offered":
                        offers[subject] = Offer(*details)
                    case "committed" | "rolled back":
                        offers[subject].fate = event
                    case "started":
                        calls[subject] = Call(file.stem, *details, at)
                    case "finished":
                        calls[subject].finished = calls[subject].ended = at
                    case "raised" | "cancelled":
                        calls[subject].ended, calls[subject].raised = at, event == "raised"
            self.offers += offers.values()
            self.calls += calls.values()
        self.calls.sort(key=lambda call: call.started)
