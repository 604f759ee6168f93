"""What a run did."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Literal

Ended = Literal["empty", "deadline", "suspended", "limit", "paused", "stopped", "error"]
OUTCOMES = ("done", "retried", "failed", "requeued", "released")
"""The counts of a `QueueReport`."""


@dataclass(slots=True)
class QueueReport:
    """One queue's part of a run. It is kept up to date while the run goes on."""

    title: str = ""
    budget: float | None = None
    """The seconds in which items could start, if limited."""
    done: int = 0
    retried: int = 0
    """Failures that will run again."""
    failed: int = 0
    """Items kept as failed."""
    requeued: int = 0
    released: int = 0
    """Items that started and then kept their place: suspended, stopped or cut off."""
    running: int = 0
    seconds: float = 0.0
    error: str | None = None
    ended: Ended | None = None
    """None until the queue's part is over."""


class Report(Mapping[str, QueueReport]):
    """Maps each queue of a run to its `QueueReport`."""

    def __init__(self, queues: Mapping[str, QueueReport]) -> None:
        self._queues = dict(queues)

    def __getitem__(self, name: str) -> QueueReport:
        return self._queues[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._queues)

    def __len__(self) -> int:
        return len(self._queues)

    def __repr__(self) -> str:
        return f"Report({self._queues!r})"
