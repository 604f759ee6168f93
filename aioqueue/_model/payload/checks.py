"""The slow walks that find the place where a value goes wrong."""

import math
from collections import deque
from collections.abc import Callable, Iterator
from datetime import datetime
from decimal import Decimal
from enum import Enum
from typing import Any

import msgspec

from aioqueue._model.payload.annotations import SCALARS, fields
from aioqueue._model.payload.limits import MAX_DEPTH, TOO_DEEP
from aioqueue._model.payload.misfit import SURROGATE, Misfit, Path


def _parts(value: Any) -> dict[Any, Any] | None:
    if isinstance(value, dict):
        return value
    if isinstance(value, list | tuple | deque):
        return dict(enumerate(value))
    if isinstance(value, set | frozenset):
        return {member: member for member in value}
    return fields(value)


def least_size(value: Any, seen: dict[int, int]) -> int:
    """A lower bound on the bytes of JSON in `value`. A part that is shared is walked once."""
    if isinstance(value, str | bytes):
        return len(value) + 2
    if id(value) not in seen:
        if (parts := _parts(value)) is None:
            return 1
        inside = [*parts.values(), *(value if isinstance(value, dict) else ())]
        seen[id(value)] = 2 + sum(least_size(part, seen) for part in inside)
    return seen[id(value)]


def survey(value: Any, dump: Callable[[Any], object] | None = None, path: Path = ()) -> None:
    """Raise at the first part of `value` that JSON cannot hold, or that `dump` cannot write."""
    parts = None if type(value) in SCALARS else _parts(value)
    if parts is None:
        if problem := _flaw(value, dump):
            raise Misfit(problem, path)
        return
    if len(path) >= MAX_DEPTH:
        raise Misfit(TOO_DEEP, path)
    for step, part in parts.items():
        if dump and isinstance(value, dict) and _flaw({step: 0}, dump):
            problem = _flaw(step, dump) or f"is {_a(step)}, and JSON's keys are text"
            raise Misfit(f"has a key that {problem}", path)
        survey(part, dump, (*path, ... if isinstance(value, set | frozenset) else step))


def _flaw(value: Any, dump: Callable[[Any], object] | None) -> str | None:
    if isinstance(value, float) and not math.isfinite(value):
        return "is NaN or infinite, and JSON has no such number"
    if isinstance(value, Iterator):
        return "is an iterator, which reading would use up; pass a list"
    try:
        if dump and value is not msgspec.UNSET:
            dump(value)
    except Exception:
        if type(value) is int:
            return "is an integer with more digits than Python reads"
        return SURROGATE if type(value) is str else f"is {_a(value)}, which has no JSON form"
    return None


def compare(value: Any, back: Any, untyped: Callable[[Path], bool], path: Path = ()) -> None:
    """Raise at the first part of `value` that `back` does not reproduce.

    A value may come back as an equal one of the declared type (1 as 1.0 in a `float` field).
    `untyped` tells whether a place has no declared type.
    """
    kind = type(value)
    if kind is type(back) and kind in SCALARS and value == back:
        return
    parts, returned = _parts(value), _parts(back)
    if kind is not type(back):
        if parts is None or returned is None:
            alike = _equal(value, back) and not (isinstance(value, Enum) and untyped(path))
        else:
            families = (dict, list, tuple, set | frozenset)
            alike = any(isinstance(value, each) and isinstance(back, each) for each in families)
        if not alike:
            hint = _hint(value, path) if untyped(path) else f": pass {_a(back)}"
            raise Misfit(f"is {_a(value)} but would come back as {_a(back)}{hint}", path)
    if parts is None or returned is None:
        if not _equal(value, back):
            raise Misfit(f"is {_a(value)} that would come back with another value", path)
        return
    if (
        type(back) is kind
        and not isinstance(value, dict | set | frozenset)
        and parts.keys() == returned.keys()
    ):
        for step, part in parts.items():  # the common case, without a call for each scalar
            other = returned[step]
            if not (type(part) is type(other) and type(part) in SCALARS and part == other):
                compare(part, other, untyped, (*path, step))
        return
    keys = {key: key for key in returned}
    what = "member" if isinstance(value, set | frozenset) else "key"
    for step, part in parts.items():
        here = (*path, ... if what == "member" else step)
        if step not in keys and type(step) is str and what == "key":
            raise Misfit("is not part of the queue's type and would be lost", here)
        if step not in keys and isinstance(value, dict | set | frozenset):
            raise Misfit(f"has {_a(step)} as a {what}, which would come back changed", path)
        if step not in keys:
            raise Misfit("would be lost", here)
        if type(step) is not type(keys[step]):
            compare(step, keys[step], untyped, here)
        compare(part, returned[step], untyped, here)
    if len(returned) != len(parts):
        raise Misfit("would come back with parts added", path)


def _equal(value: Any, back: Any) -> bool:
    if isinstance(value, datetime) and isinstance(back, datetime):
        # In the hour of a clock change, == is false between any two zones.
        return value.isoformat() == back.isoformat() or value == back
    if isinstance(value, Decimal) and value.is_nan():
        return False
    return (value == back) is True and isinstance(value, bool) == isinstance(back, bool)


def _hint(value: Any, path: Path) -> str:
    if path:
        return "; convert it, or declare its type and use app.queue(name, Type)"
    return f"; to keep its type, use app.queue(name, {type(value).__name__})"


def _a(value: Any) -> str:
    name = type(value).__name__
    return "None" if value is None else f"{'an' if name[0] in 'aeioAEIO' else 'a'} {name}"
