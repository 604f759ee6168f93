"""What becomes of an item, given how its attempt ended. No I/O."""

import logging
import random
from typing import Any

from aioqueue._engine.attempt import Interruption
from aioqueue._model.claim import Claim, Outcome
from aioqueue._model.durations import seconds
from aioqueue._model.errors import (
    Control,
    DelayedRequeue,
    FailItem,
    Requeue,
    SuspendQueue,
)
from aioqueue._model.failure import describe
from aioqueue._workers.definition import WorkerDefinition

log = logging.getLogger("aioqueue")

LONGEST_BACKOFF = 6 * 3600
MOST_CUTOFFS = 3


def unstarted(claim: Claim) -> Outcome:
    return Outcome(claim.id, claim.token)


def before_running(claim: Claim, error: BaseException) -> Outcome:
    """For an item that had a slot, but whose handler was never called."""
    if isinstance(error, FailItem):
        log.error("item %d failed: %s", claim.id, error)
        return Outcome(claim.id, claim.token, state="failed", error=str(error), tally="failed")
    if isinstance(error, DelayedRequeue):
        return Outcome(claim.id, claim.token, delay=error.delay)
    return unstarted(claim)


def done(claim: Claim, result: str | None) -> Outcome:
    return _after_running(claim, "done", state="done", result=result)


def meaning(error: BaseException) -> BaseException:
    """A control exception keeps its meaning inside a group, such as a task group raises."""
    if isinstance(error, BaseExceptionGroup):
        for kind in (SuspendQueue, FailItem, DelayedRequeue, Requeue):
            found: BaseException | None = error.subgroup(kind)
            while isinstance(found, BaseExceptionGroup):
                found = found.exceptions[0]
            if found is not None:
                return found
    return error


def is_failure(error: BaseException) -> bool:
    return isinstance(error, FailItem) or not isinstance(error, Control)


def interrupted(claim: Claim, reason: Interruption, definition: WorkerDefinition) -> Outcome:
    if reason == "lost":
        # The fence drops this if the item is another worker's by now.
        return _after_running(claim, None)
    if reason == "stop":
        return _after_running(claim, "released")
    cutoffs = claim.details.cutoffs + 1
    if cutoffs < MOST_CUTOFFS:
        return _after_running(claim, "released", cutoffs=cutoffs)
    error = (
        f"cut off by the deadline {cutoffs} times: raise cron_time or grace for "
        f"{definition.name!r}, or process the queue with `aioqueue work`"
    )
    log.error("item %d failed: %s", claim.id, error)
    return _after_running(claim, "failed", state="failed", error=error)


def raised(
    claim: Claim, error: BaseException, definition: WorkerDefinition, *, endless: bool
) -> Outcome:
    if isinstance(error, SuspendQueue):
        return _after_running(claim, "released")
    if isinstance(error, Requeue):
        repeats = min(claim.details.requeues, 100)
        return _after_running(claim, "requeued", delay=repeats / 100, requeues=repeats + 1)
    if isinstance(error, DelayedRequeue):
        delay = max(error.delay, 1 if endless else 0)
        return _after_running(claim, "requeued", delay=delay, deferred=True)
    attempt, most = claim.details.attempt, definition.max_attempts
    text = describe(error)
    if isinstance(error, FailItem) or (most is not None and attempt >= most):
        return _after_running(claim, "failed", state="failed", error=text)
    delay = backoff(definition, attempt, error)
    return _after_running(
        claim, "retried", delay=delay, deferred=True, attempt=attempt + 1, error=text
    )


def backoff(definition: WorkerDefinition, attempt: int, error: BaseException) -> float:
    first = definition.retry_delay
    if callable(first):
        try:
            return seconds(first(attempt, error), "retry_delay's result")
        except BaseException:
            log.exception("retry_delay of %r failed; using the default", definition.name)
            first = 1
    doubled = first * 2.0 ** min(attempt - 1, 60)
    return min(doubled * random.uniform(1, 1.1), LONGEST_BACKOFF)


def _after_running(claim: Claim, tally: str | None, **changes: Any) -> Outcome:
    # It has run without killing its process, so it is no suspect.
    return Outcome(
        claim.id, claim.token, crashes=0, progress=claim.progress, tally=tally, **changes
    )
