"""Lengths of time, which users give as seconds or as a `timedelta`."""

import math
from datetime import timedelta

Duration = float | timedelta

LONGEST = 1000 * 365 * 86400.0


def seconds(value: Duration, name: str, *, zero: bool = True, endless: bool = False) -> float:
    """Return `value` in seconds, or raise an error that names the argument."""
    if isinstance(value, timedelta):
        value = value.total_seconds()
    elif isinstance(value, bool) or not isinstance(value, int | float):
        raise TypeError(f"{name} must be seconds or a timedelta, not {type(value).__name__}")
    if not (value >= 0 if zero else value > 0):
        raise ValueError(f"{name} must be {'at least' if zero else 'more than'} 0, not {value}")
    if value > LONGEST and not (endless and value == math.inf):
        raise ValueError(f"{name} must be under 1,000 years, not {value} seconds")
    return float(value)
