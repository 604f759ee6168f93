"""Puts the outcomes of an attempt that has ended into the outbox, and logs its failure."""

import logging
from typing import Any

from aioqueue._engine import outcome
from aioqueue._engine.attempt import Attempt
from aioqueue._engine.outbox import Outbox
from aioqueue._model.claim import Claim, Outcome
from aioqueue._model.errors import PayloadError, SuspendQueue
from aioqueue._model.payload import encode_result

log = logging.getLogger("aioqueue")


def record_success(attempt: Attempt, result: object, outbox: Outbox) -> None:
    claims, origin = attempt.claims, attempt.origin
    one_each = origin.batched and isinstance(result, list) and len(result) == len(claims)
    results: Any = result if one_each else [result] * len(claims)
    for claim, value in zip(claims, results, strict=True):
        text = _encode(claim, value) if origin.definition.keep_done else None
        if attempt.plain and text is not None:
            outbox.pending.done.append(claim)
            outbox.pending.results[claim.id] = text
        else:
            outbox.add(claim, outcome.done(claim, text))


def record_error(attempt: Attempt, error: BaseException, outbox: Outbox) -> SuspendQueue | None:
    """A batch that failed gets no outcomes yet, but `halves`. Returns a suspension, if any."""
    claims, origin, reason = attempt.claims, attempt.origin, attempt.interruption
    definition = origin.definition
    if reason == "timeout":
        cause, error = error, TimeoutError(f"timed out after {definition.timeout:g} s")
        error.__cause__ = cause
    error = outcome.meaning(error)

    if not attempt.called:
        for claim in claims:
            outbox.add(claim, outcome.before_running(claim, error))
    elif reason is not None and reason != "timeout":
        for claim in claims:
            outbox.add(claim, outcome.interrupted(claim, reason, definition))
    elif len(claims) > 1 and outcome.is_failure(error):
        middle = len(claims) // 2
        attempt.halves = [*(attempt.halves or ()), claims[middle:], claims[:middle]]
    else:
        for claim in claims:
            result = outcome.raised(claim, error, definition, endless=origin.endless)
            outbox.add(claim, result)
            if outcome.is_failure(error):
                _log_failure(definition.name, claim, result, error)
        if isinstance(error, SuspendQueue):
            return error
    return None


def _encode(claim: Claim, result: object) -> str:
    try:
        return encode_result(result)
    except PayloadError as error:
        # The work is done, and must not be repeated for this.
        log.error("the result of item %d cannot be kept: %s", claim.id, error)
        return "null"


def _log_failure(queue: str, claim: Claim, result: Outcome, error: BaseException) -> None:
    message, values = "item %d of %r failed on attempt %d", (claim.id, queue, claim.details.attempt)
    if result.delay is None:
        log.error(message + " and is kept as failed", *values, exc_info=error)
    else:
        log.warning(message + " and runs again in %.1f s", *values, result.delay, exc_info=error)
