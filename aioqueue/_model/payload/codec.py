"""Encoding, which proves the round trip by decoding the text and comparing.

Where the type makes `==` a sound test, this runs in C over many values at once, and the slow walks
only name the place of a failure.
"""

import inspect
import marshal
import re
from collections.abc import Callable, Hashable
from contextlib import suppress
from functools import cache, partial
from operator import attrgetter
from typing import Any, Generic, TypeVar

import msgspec
from msgspec import inspect as shapes

from aioqueue._model.errors import ConfigurationError
from aioqueue._model.payload import annotations, checks, limits, pydantic_support
from aioqueue._model.payload.misfit import SURROGATE, Misfit, explain

T = TypeVar("T")
Dump = Callable[[Any], bytes]

_CHUNK = 256
_plain = msgspec.json.Encoder()
_untyped = msgspec.json.Decoder()


class Codec(Generic[T]):
    """Carries the values of one type. Get it from `codec_for`."""

    def __init__(self, type: Any) -> None:
        self._shape: shapes.Type = shapes.AnyType()
        self._load: Callable[[str | bytes], T]
        self._quick = False
        self._room = 256  # bytes to allow for a value, going by the last ones
        # Pydantic's aliases come first, as others write them; but some work in one direction only.
        self._dumps: list[Dump]
        if adapter := pydantic_support.adapter_for(type):
            self._load = partial(pydantic_support.load, adapter)
            self._dumps = [
                partial(pydantic_support.dump, adapter, alias) for alias in (True, False)
            ]
            return
        self._decoder = msgspec.json.Decoder(type, dec_hook=pydantic_support.decode_hook)
        self._load = self._decoder.decode
        self._dumps = [_plain.encode]
        if pydantic_support.involves(type):
            self._dumps = [pydantic_support.dump_mixed(True), pydantic_support.dump_mixed(False)]
        self._shape = shapes.type_info(type)
        nodes = list(annotations.nodes(self._shape, set()))
        for node in nodes:
            annotations.check_carried(node)
        self._quick = all(map(annotations.has_sound_equality, nodes))
        self._loose = annotations.loose_parts(self._shape)
        self._scalars = annotations.scalar_fields(self._shape)

    def encode(self, value: T) -> str:
        """`value` as compact JSON."""
        return self.encode_all([value])[0]

    def encode_all(self, values: list[T], first: int = 0) -> list[str]:
        """Each value as compact JSON. An error names its index, counted from `first`."""
        texts: list[str] = []
        for start in range(0, len(values), _CHUNK):
            chunk = values[start : start + _CHUNK]
            if encoded := self._encode_quickly(chunk):
                texts += encoded
                continue
            for index, value in enumerate(chunk, first + start):
                subject = (
                    f"The payload of item {index}" if first or len(values) > 1 else "The payload"
                )
                texts += self._encode_quickly([value]) or [self._encode_carefully(value, subject)]
        return texts

    def decode(self, text: str) -> T:
        """The value that `text` stands for."""
        try:
            return self._load(text)
        except (Exception, SystemExit) as error:
            misfit = explain(error)
        raise misfit.error() from misfit.__cause__

    def _encode_quickly(self, values: list[T]) -> list[str] | None:
        """The texts, or None if there is any doubt."""
        if not self._quick:
            return None
        try:
            if limits.overflows(values, self._room * len(values)):
                return None
            lines = _plain.encode_lines(values)
            self._room = 256 + 2 * len(lines) // len(values)
            texts = lines.decode().split("\n")
            texts.pop()
            short = max(map(len, texts)) <= 2 * limits.MAX_DEPTH  # too short to reach any limit
            if short and self._are_alike(values, lines):
                if self._load(texts[0]) != values[0]:
                    return None
            elif self._decoder.decode_lines(lines) != values:
                return None
            if self._loose:
                # An IntEnum equals the int that it comes back as. marshal takes exact types only.
                marshal.dumps(self._loose(values), 2)
            if not short:
                for line in lines.split(b"\n"):
                    limits.check_text(line)
        except Exception:
            return None
        return texts

    def _are_alike(self, values: list[T], lines: bytes) -> bool:
        """Whether the first value's round trip proves them all: rebuilding a dataclass is slow."""
        if not self._scalars or len(values) < 8 or len(set(map(type, values))) > 1:
            return False
        for name, allowed in self._scalars.items():
            found = set(map(type, map(attrgetter(name), values)))
            if not found <= allowed or (float in found and b"null" in lines):  # perhaps a NaN
                return False
        return True

    def _encode_carefully(self, value: T, subject: str) -> str:
        misfits = []
        for dump in self._dumps:
            json = None
            try:
                json = _write(value, dump)
                checks.compare(
                    value, self._load(json), partial(annotations.is_untyped, self._shape)
                )
                return json.decode()
            except Exception as error:
                misfits.append(explain(error))
            if json is not None:
                try:
                    checks.survey(value)  # a NaN is the real cause of "expected float, got null"
                except (Misfit, RecursionError) as error:
                    misfits[0] = explain(error)
        raise misfits[0].error(subject) from misfits[0].__cause__


def codec_for(type: Any = Any) -> Codec[Any]:
    """The codec of a type, or `ConfigurationError` if JSON cannot carry that type."""
    try:
        return _cached(type) if _is_hashable(type) else Codec(type)
    except (TypeError, NameError, ValueError) as error:
        name = type.__qualname__ if inspect.isclass(type) else repr(type)
        raise ConfigurationError(
            f"{name} cannot be a payload type: {error}. Use plain JSON values, a dataclass, a "
            "TypedDict, a msgspec Struct or a pydantic model."
        ) from None


_cached: Callable[[Hashable], Codec[Any]] = cache(Codec)


def check_json(text: str) -> str:
    """JSON text made compact, with its numbers and key order as written, or `PayloadError`."""
    try:
        if len(text) > limits.MAX_BYTES:
            raise Misfit(limits.TOO_LARGE)
        json = text.encode()
        limits.check_text(json)
        _untyped.decode(json)
        return msgspec.json.format(json, indent=-1).decode()
    except (Misfit, ValueError, msgspec.DecodeError, RecursionError) as error:
        misfit = explain(error)
        if "truncated" in misfit.problem and re.search(r"(?i)\\ud[89ab]..(?!\\u)", text):
            misfit = Misfit(SURROGATE)  # msgspec ran out of text while it looked for the other half
    raise misfit.error()


def encode_result(value: Any) -> str:
    """The JSON form of a handler's result or progress, which is read back untyped."""
    try:
        json = _write(value, pydantic_support.dump_mixed(True))
        if b"null" in json and value is not None:  # which is how NaN is written
            checks.survey(value)
        return json.decode()
    except Exception as error:
        misfit = explain(error)
    raise misfit.error("The value")


def peek(text: str) -> Any:
    """Plain values, for looking at an item; the text itself where SQL stored something else."""
    try:
        limits.check_text(text.encode())
        return _untyped.decode(text)
    except Exception:
        return text


def _write(value: Any, dump: Dump) -> bytes:
    """JSON that is within the limits."""
    try:
        too_large = limits.overflows(value)
    except RecursionError:
        raise Misfit(limits.TOO_DEEP) from None
    except Exception:  # msgspec stopped early, where pydantic may go on
        too_large = checks.least_size(value, {}) > limits.MAX_BYTES
    if too_large:
        raise Misfit(limits.TOO_LARGE)
    try:
        json = dump(value)
        limits.check_text(json)
    except Exception as error:
        if isinstance(error, Misfit) and error.problem == limits.TOO_LARGE:
            raise
        checks.survey(value, pydantic_support.lenient_dump if isinstance(dump, partial) else dump)
        if isinstance(error, Misfit | RecursionError):
            raise
        raise Misfit(f"cannot be written as JSON ({type(error).__name__})") from None
    return json


def _is_hashable(value: Any) -> bool:
    with suppress(TypeError):
        return hash(value) is not None
    return False
