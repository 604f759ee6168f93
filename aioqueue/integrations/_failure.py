"""Tells a handler's failure from the other ways in which its call can end."""

import asyncio

from aioqueue._engine import outcome
from aioqueue._engine.attempt import current


def failure(error: BaseException) -> BaseException | None:
    """What the running item fails with, if `error` is not a control exception or a stop."""
    attempt = current.get()
    if attempt.interruption == "timeout" and isinstance(error, asyncio.CancelledError):
        timeout = TimeoutError(f"timed out after {attempt.origin.definition.timeout:g} s")
        timeout.__cause__ = error
        return timeout
    if attempt.interruption not in (None, "timeout") and not attempt.in_thread:
        return None
    error = outcome.meaning(error)
    return error if outcome.is_failure(error) else None
