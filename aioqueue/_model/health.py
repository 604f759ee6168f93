"""What monitoring reports."""

from dataclasses import dataclass, field
from datetime import datetime

from aioqueue._model.report import QueueReport

COUNTED_STATES = ("ready", "delayed", "running", "blocked", "failed")
"""The counts of a `QueueHealth`."""


@dataclass(slots=True, kw_only=True)
class QueueHealth:
    """One queue's counts, and whether anything works on it."""

    name: str
    title: str
    ready: int = 0
    delayed: int = 0
    running: int = 0
    blocked: int = 0
    failed: int = 0
    capped: bool = False
    """Counting stopped early, so the counts are lower bounds."""
    capped_states: list[str] = field(default_factory=list)
    """The counts that reached their cap."""
    lag: float = 0.0
    """Seconds that the longest-waiting due item has waited, through any backoff."""
    max_lag: float | None = None
    paused: bool = False
    paused_until: datetime | None = None
    """When a pause ends by itself."""
    has_worker: bool = False
    """Registered in this app, or served by a live process or a recent cron run."""
    workers: int = 0
    """Live processes that serve it."""
    problems: list[str] = field(default_factory=list)
    """Those of `Health.problems` that are about this queue."""


@dataclass(slots=True, kw_only=True)
class RunInfo:
    """One `cron`, `run` or `work`, as of its last heartbeat."""

    kind: str
    host: str
    pid: int
    started_at: datetime
    seen_at: datetime
    ended: bool
    live: bool = False
    """It still reports. A run that is neither live nor ended was killed or cut off."""
    queues: dict[str, QueueReport]


@dataclass(slots=True, kw_only=True)
class Health:
    """The state of an app's queues."""

    ok: bool
    """There are no problems."""
    alive: bool
    """Every database answers."""
    problems: list[str]
    queues: dict[str, QueueHealth]
    """By name, except those whose database does not answer."""
    last_cron: RunInfo | None


@dataclass(slots=True, kw_only=True)
class ScheduleInfo:
    """A schedule that this app declares, or that a run has registered."""

    name: str
    queue: str
    expression: str
    timezone: str
    next_at: datetime | None
    """In the past while a tick waits for a worker or cron to enqueue it."""
    seen_at: datetime | None
    """When a run last attended to it."""


@dataclass(slots=True, kw_only=True)
class Throughput:
    """Outcomes in consecutive steps of `step` seconds from `start`, oldest first."""

    start: datetime
    step: int
    done: list[int]
    retried: list[int]
    failed: list[int]


@dataclass(slots=True, kw_only=True)
class FailureGroup:
    """A queue's failed items whose errors start with the same line."""

    queue: str
    summary: str
    ids: list[int] = field(repr=False)
    """Newest first."""
    last_failed_at: datetime
    capped: bool
    """The queue has more failed items than were looked at."""
