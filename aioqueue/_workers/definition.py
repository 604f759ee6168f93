"""A worker's name and options."""

import copy
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypedDict

from aioqueue._model import checks
from aioqueue._model.durations import Duration, seconds

Backoff = Callable[[int, BaseException], Duration]


class WorkerOptions(TypedDict, total=False):
    """The keyword arguments of `worker`; `WorkerDefinition` explains each."""

    title: str
    cron_time: Duration | None
    grace: Duration | None
    concurrency: int
    timeout: Duration | None
    lease_time: Duration
    max_attempts: int | None
    retry_delay: Duration | Backoff
    key_concurrency: int
    global_concurrency: int | None
    rate_limit: tuple[int, Duration] | None
    batch_size: int
    batch_wait: Duration
    keep_done: Duration
    max_lag: Duration | None


@dataclass(slots=True)
class WorkerDefinition:
    """How one queue is worked. Durations are in seconds."""

    name: str
    title: str = ""
    """Shown to people; the name by default."""
    cron_time: float | None = 15
    """No item starts later than this into a cron run. None keeps the queue out of cron."""
    grace: float | None = None
    """How long running items get after that; None is as long as `cron_time`."""
    concurrency: int = 10
    """Items, or batches, that run at once in this process."""
    timeout: float | None = 3600
    """For one attempt."""
    lease_time: float = 30
    """How soon a crashed process's items come back."""
    max_attempts: int | None = 25
    retry_delay: float | Backoff = 1
    """The first delay, which then doubles; or a function of the attempt and the error."""
    key_concurrency: int = 1
    """Items of one key that run at once. Only 1 keeps their order."""
    global_concurrency: int | None = None
    """Items, or batches, that run at once across all processes."""
    rate_limit: tuple[int, float] | None = None
    """Items that start in so many seconds, across all processes."""
    batch_size: int = 100
    batch_wait: float = 0
    """How long a batch that is not full waits for more items under `working`."""
    keep_done: float = 0
    """How long finished items are kept, with their results."""
    max_lag: float | None = None
    """The longest wait for a due item that `health` accepts."""

    def __post_init__(self) -> None:
        self.name = checks.queue_name(self.name)
        self.title = checks.text(self.title or self.name, "title", checks.NAME_BYTES)
        for name, zero, endless, optional in (
            ("cron_time", True, True, True),
            ("grace", True, True, True),
            ("timeout", False, True, True),
            ("max_lag", False, False, True),
            ("lease_time", False, False, False),
            ("batch_wait", True, False, False),
            ("keep_done", True, False, False),
        ):
            if (value := getattr(self, name)) is not None or not optional:
                setattr(self, name, seconds(value, name, zero=zero, endless=endless))
        for name in ("concurrency", "key_concurrency", "batch_size"):
            checks.whole(getattr(self, name), name, most=1_000_000)
        for name in ("max_attempts", "global_concurrency"):
            if (value := getattr(self, name)) is not None:
                checks.whole(value, name)
        if not callable(self.retry_delay):
            self.retry_delay = seconds(self.retry_delay, "retry_delay")
        if self.rate_limit is not None:
            if not isinstance(self.rate_limit, tuple | list) or len(self.rate_limit) != 2:
                raise TypeError("rate_limit must be (count, seconds)")
            count, period = self.rate_limit
            self.rate_limit = (
                checks.whole(count, "rate_limit's count"),
                seconds(period, "rate_limit's period", zero=False),
            )

    def checked_copy(self) -> "WorkerDefinition":
        """A copy, with its options checked again."""
        duplicate = copy.copy(self)
        duplicate.__post_init__()
        return duplicate
