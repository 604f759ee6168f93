"""Decides what counts as a problem, and words it."""

from collections.abc import Iterator, Sequence
from itertools import pairwise

from aioqueue._model.health import QueueHealth

_DAY = 86400
_RHYTHM_GAPS = 20
# Runs closer together than this, all told, are someone trying things out.
_RHYTHM_SECONDS = 100


def span(seconds: float) -> str:
    """A length of time, to the precision that a person wants."""
    for unit, size in (("d", _DAY), ("h", 3600), ("min", 60)):
        if seconds >= 2 * size:
            return f"{seconds / size:.0f} {unit}"
    return f"{seconds:.0f} s" if seconds >= 10 else f"{round(seconds, 1):g} s"


def queue_problems(queue: QueueHealth) -> Iterator[str]:
    def items(state: str) -> str:
        count, more = getattr(queue, state), "at least " * (state in queue.capped_states)
        return f"{more}{count:,} {state} item{'s' * (count != 1)}"

    name = f"queue {queue.name!r}"
    if queue.failed:
        yield f"{name} has {items('failed')}"
    if queue.paused:
        return
    if queue.max_lag is not None and queue.lag > queue.max_lag:
        yield f"{name} lags by {span(queue.lag)}, over its max_lag of {span(queue.max_lag)}"
    # Running items show that something claims by hand.
    if queue.ready and not queue.has_worker and not queue.running:
        yield f"{name} has {items('ready')} and no worker"


def cron_problem(ages: Sequence[float], silence: float) -> str | None:
    """Judge `silence` by how many seconds ago past runs started, newest first."""
    if len(ages) < 3 or ages[-1] - ages[0] < _RHYTHM_SECONDS:
        return None
    gaps = list(pairwise(ages))
    usual = max(start - end for end, start in gaps[:_RHYTHM_GAPS])
    allowed = 2 * usual + 60
    if silence <= allowed:
        return None
    # A cron that keeps office hours was as silent at this time a day or a week ago.
    for period in (_DAY, 7 * _DAY):
        if any(
            end < period + allowed
            and abs(start - ages[0] - period) < allowed
            and start - end > silence - allowed
            and start - end > allowed
            for end, start in gaps
        ):
            return None
    return f"cron last ran {span(silence)} ago; it used to run at least every {span(usual)}"
