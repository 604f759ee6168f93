"""The limits on a payload, checked in bounded time and memory."""

from collections import deque
from itertools import accumulate
from typing import Any

import msgspec

from aioqueue._model.payload.annotations import fields
from aioqueue._model.payload.misfit import Misfit

MAX_BYTES = 16 * 2**20
MAX_DEPTH = 256
TOO_LARGE = f"is over the limit of {MAX_BYTES // 2**20} MiB of JSON"
TOO_DEEP = f"nests deeper than the limit of {MAX_DEPTH} levels, or contains itself"

_STEPS = bytes.maketrans(b"[{]}", b"\x01\x01\x7f\x7f")
_FILLER = bytes(set(range(256)) - set(b'"[]{}'))


def check_text(json: bytes) -> None:
    """Refuse JSON that is past a limit, without parsing it."""
    if len(json) > MAX_BYTES:
        raise Misfit(TOO_LARGE)
    if len(json) > 2 * MAX_DEPTH and json.count(b"[") + json.count(b"{") > MAX_DEPTH:
        marks = json.replace(b"\\\\", b"").replace(b'\\"', b"").translate(_STEPS, _FILLER)
        outside_strings = "".join(marks.decode().replace('""', "").split('"')[::2])
        changes = memoryview(outside_strings.encode().replace(b"\x7f", b"\xff")).cast("b")
        if MAX_DEPTH + 1 in accumulate(changes):
            raise Misfit(TOO_DEEP)


def overflows(value: Any, guess: int = 1024) -> bool:
    """Whether `value` is sure to be too large. `guess` is the size to try first.

    A small object can be terabytes of JSON if it shares its parts. msgspec has no limit on its
    output, but it cannot grow a buffer while a view of that buffer exists.
    """
    most = MAX_BYTES + 2**20
    while not _fits(value, min(guess, most)):
        if guess >= most:
            return _fits(None, 64)  # false if this msgspec resizes every buffer
        guess *= 8
    return False


def _fits(value: Any, size: int) -> bool:
    buffer = bytearray(size)
    with memoryview(buffer):
        try:
            _measure(value, buffer)
        except BufferError:
            return False
    return True


def _stand_in(value: Any) -> Any:
    if value is None:  # a key: msgspec asks again until it gets one that it can write
        raise TypeError
    return list(value) if isinstance(value, deque) else fields(value)


_measure = msgspec.json.Encoder(enc_hook=_stand_in).encode_into
