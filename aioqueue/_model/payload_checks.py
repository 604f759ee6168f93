"""The limits on a payload, and the slow walks that find the place where a value goes wrong.

Messages name places and types, never values.
"""

import dataclasses
import math
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from datetime import datetime
from decimal import Decimal
from enum import Enum
from itertools import accumulate
from typing import Any

import msgspec

from aioqueue._model.errors import PayloadError

MAX_BYTES = 16 * 2**20
MAX_DEPTH = 256
TOO_LARGE = f"is over the limit of {MAX_BYTES // 2**20} MiB of JSON"
TOO_DEEP = f"nests deeper than the limit of {MAX_DEPTH} levels, or contains itself"
SURROGATE = "holds a lone surrogate, which is not valid Unicode"

Path = tuple[Any, ...]

_SCALARS = {str, int, float, bool, type(None)}
_STEPS = bytes.maketrans(b"[{]}", b"\x01\x01\x7f\x7f")
_FILLER = bytes(set(range(256)) - set(b'"[]{}'))


class Misfit(Exception):
    """What is wrong, and where. It becomes a `PayloadError` once the subject is known."""

    def __init__(self, problem: str, where: Path | str = ()) -> None:
        self.problem = problem
        self.place = where if isinstance(where, str) else "$" + steps(where)

    def error(self, subject: str = "The payload") -> PayloadError:
        return PayloadError(f"{subject} at {self.place} {self.problem}.")


def steps(path: Path) -> str:
    """A path as in `.rows[3].when`, kept short, with control characters escaped."""
    if len(path) > 16:
        return f"{steps(path[:8])}...{steps(path[-4:]).removeprefix('.')}"
    text = ""
    for step in path:
        if isinstance(step, str):
            text += f".{step[:60]}" if step.isidentifier() else f"[{step[:60]!r}]"
        else:
            text += f"[{step}]" if type(step) is int and step.bit_length() < 64 else "[...]"
    return text


def check_text(json: bytes) -> None:
    """Refuse JSON that is past a limit, without parsing it."""
    if len(json) > MAX_BYTES:
        raise Misfit(TOO_LARGE)
    if len(json) > MAX_DEPTH and json.count(b"[") + json.count(b"{") > MAX_DEPTH:
        marks = json.replace(b"\\\\", b"").replace(b'\\"', b"").translate(_STEPS, _FILLER)
        outside_strings = "".join(marks.decode().replace('""', "").split('"')[::2])
        changes = memoryview(outside_strings.encode().replace(b"\x7f", b"\xff")).cast("b")
        if MAX_DEPTH + 1 in accumulate(changes):
            raise Misfit(TOO_DEEP)


def overflows(value: Any, guess: int = 1024) -> bool:
    """Whether `value` is sure to be too large, found in bounded time and memory.

    A small object can be terabytes of JSON if it shares its parts. msgspec has no limit on its
    output, but it cannot grow a buffer while a view of that buffer exists.
    """
    for size in (guess, 16 * guess, 2**20, MAX_BYTES + 2**20):
        if _fits(value, size):
            return False
    return _fits(None, 64)  # false if this msgspec resizes every buffer, so that nothing fits


def _fits(value: Any, size: int) -> bool:
    buffer = bytearray(size)
    with memoryview(buffer):
        try:
            _measure(value, buffer)
        except BufferError:
            return False
    return True


def _fields(value: Any) -> dict[str, Any] | None:
    """The data in a dataclass, Struct, attrs or pydantic object."""
    kind = type(value)
    names: Iterable[str]
    if dataclasses.is_dataclass(kind):
        names = [field.name for field in dataclasses.fields(kind)]
    elif isinstance(value, msgspec.Struct):
        names = value.__struct_fields__
    elif hasattr(kind, "__pydantic_fields_set__"):
        names = [*kind.model_fields, *(value.model_extra or ())]
    elif hasattr(kind, "__attrs_attrs__"):
        names = [field.name for field in kind.__attrs_attrs__]
    else:
        return None
    extra = getattr(value, "__pydantic_extra__", None) or {}
    return {n: extra[n] if n in extra else getattr(value, n, msgspec.UNSET) for n in names}


_measure = msgspec.json.Encoder(
    enc_hook=lambda value: list(value) if isinstance(value, deque) else _fields(value)
).encode_into


def _parts(value: Any) -> dict[Any, Any] | None:
    if isinstance(value, dict):
        return value
    if isinstance(value, list | tuple | deque):
        return dict(enumerate(value))
    if isinstance(value, set | frozenset):
        return {member: member for member in value}
    return _fields(value)


def survey(value: Any, dump: Callable[[Any], object] | None = None, path: Path = ()) -> None:
    """Raise at the first part of `value` that JSON cannot hold, or that `dump` cannot write."""
    parts = None if type(value) in _SCALARS else _parts(value)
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
    if kind is type(back) and kind in _SCALARS and value == back:
        return
    parts, returned = _parts(value), _parts(back)
    if kind is not type(back):
        if parts is None or returned is None:
            alike = _equal(value, back) and not (isinstance(value, Enum) and untyped(path))
        else:
            families = (dict, list, tuple, set | frozenset)
            alike = any(isinstance(value, each) and isinstance(back, each) for each in families)
        if not alike:
            hint = _hint(value, path) if untyped(path) else ""
            raise Misfit(f"is {_a(value)} but would come back as {_a(back)}{hint}", path)
    if parts is None or returned is None:
        if not _equal(value, back):
            raise Misfit(f"is {_a(value)} that would come back with another value", path)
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
