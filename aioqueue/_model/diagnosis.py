"""Decides what counts as a problem, and words it."""

from collections.abc import Iterator, Sequence
from itertools import pairwise

from aioqueue._model.health import QueueHealth

_DAY = 86400
_RHYTHM_GAPS = 20
# Runs that start closer together than this are one tick on several hosts.
_SAME_TICK = 3
# A history shorter than this is someone trying things out.
_RHYTHM_SECONDS = 100
# Until cron has shown its rhythm, it may be a daily one.
_FIRST_GAP = _DAY + 3600
# How long due items may wait with nothing running their worker, unless it has a `max_lag`.
_UNATTENDED_LAG = 300


def span(seconds: float) -> str:
    """A length of time, to the precision that a person wants."""
    for unit, size in (("d", _DAY), ("h", 3600), ("min", 60)):
        if seconds >= 2 * size:
            return f"{seconds / size:.0f} {unit}"
    return f"{seconds:.0f} s" if seconds >= 10 else f"{round(seconds, 1):g} s"


def is_left_waiting(queue: QueueHealth) -> bool:
    """Whether due items have waited so long with no live process that only cron explains it."""
    attended = queue.workers or queue.running or queue.paused
    overdue = queue.max_lag is None and queue.lag > _UNATTENDED_LAG
    return queue.ready > 0 and overdue and not attended


def queue_problems(queue: QueueHealth, *, cron_comes: bool, key_held_up: bool) -> Iterator[str]:
    def items(state: str) -> str:
        count, more = getattr(queue, state), "at least " * (state in queue.capped_states)
        return f"{more}{count:,} {state} item{'s' * (count != 1)}"

    name = f"queue {queue.name!r}"
    if queue.failed:
        yield f"{name} has {items('failed')}" + ", holding up others of the same key" * key_held_up
    if queue.paused:
        return
    if queue.max_lag is not None and queue.lag > queue.max_lag:
        yield f"{name} lags by {span(queue.lag)}, over its max_lag of {span(queue.max_lag)}"
    # Running items show that something claims by hand.
    if queue.ready and not queue.has_worker and not queue.running:
        yield f"{name} has {items('ready')} and no worker"
    elif is_left_waiting(queue) and not cron_comes:
        yield (
            f"{name} has {items('ready')}, waiting for up to {span(queue.lag)}, "
            "and no `work` or `cron` runs its worker"
        )


def cron_is_expected(ages: Sequence[float], silence: float) -> bool:
    """Whether another run is to be expected. The arguments are those of `cron_problem`."""
    return cron_problem(ages, silence) is None if _gaps(ages) else silence <= _FIRST_GAP


def cron_problem(ages: Sequence[float], silence: float) -> str | None:
    """Judge `silence` by how many seconds ago past runs started, newest first."""
    if not (gaps := _gaps(ages)):
        return None
    usual = max(length for _, length in gaps[:_RHYTHM_GAPS])
    allowed = 2 * usual + 60
    if silence <= allowed:
        return None
    # A cron that keeps office hours fell as silent at the same time a day or a week earlier.
    for start, length in gaps:
        same_time = any(abs(start - ages[0] - days * _DAY) < allowed for days in (1, 7))
        if same_time and length > max(silence - allowed, allowed):
            return None
    return f"cron last ran {span(silence)} ago; it used to run at least every {span(usual)}"


def _gaps(ages: Sequence[float]) -> list[tuple[float, float]]:
    """How long ago each gap between runs began, and its length; none until they make a rhythm."""
    gaps = [(start, start - end) for end, start in pairwise(ages) if start - end >= _SAME_TICK]
    return gaps if len(gaps) >= 2 and ages[-1] - ages[0] >= _RHYTHM_SECONDS else []
