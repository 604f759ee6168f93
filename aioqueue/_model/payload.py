"""Payloads to JSON text and back: a value comes back as it went in, or is refused.

Encoding proves that by decoding the text and comparing. Where the type makes `==` a sound test,
this runs in C over many values at once, and the slow walks only name the place of a failure.
"""

import dataclasses
import inspect
import marshal
import re
import sys
from collections.abc import Callable, Hashable, Iterator
from contextlib import suppress
from functools import cache, partial
from operator import attrgetter
from typing import Any, Generic, TypeVar, get_args, get_origin, get_type_hints

import msgspec
from msgspec import inspect as shapes

from aioqueue._model import payload_checks as checks
from aioqueue._model.errors import ConfigurationError
from aioqueue._model.payload_checks import Misfit, Path

T = TypeVar("T")
Dump = Callable[[Any], bytes]

_CHUNK = 256
_RECORDS = (shapes.DataclassType, shapes.StructType)
_plain = msgspec.json.Encoder()
_untyped = msgspec.json.Decoder()


class Codec(Generic[T]):
    """Carries the values of one type. Get it from `codec_for`."""

    def __init__(self, type: Any) -> None:
        self._shape: shapes.Type = shapes.AnyType()
        self._load: Callable[[str | bytes], T]
        self._quick = False
        # Pydantic's aliases come first, as others write them; but some work in one direction only.
        self._dumps: list[Dump]
        mixed = "pydantic" in sys.modules and _uses_pydantic(type, [])
        if mixed and (adapter := _adapter(type)):
            self._load = partial(_pydantic_load, adapter)
            self._dumps = [partial(_pydantic_dump, adapter, alias) for alias in (True, False)]
            return
        self._decoder = msgspec.json.Decoder(type, dec_hook=_decode_hook)
        self._load = self._decoder.decode
        self._dumps = [_with_pydantic(True), _with_pydantic(False)] if mixed else [_plain.encode]
        self._shape = shapes.type_info(type)
        nodes = list(_nodes(self._shape, set()))
        for node in nodes:
            _check_carried(node)
        self._quick = all(map(_has_sound_equality, nodes))
        self._loose = _loose_parts(self._shape)

    def encode(self, value: T) -> str:
        """`value` as compact JSON."""
        texts = self._encode_quickly([value])
        return texts[0] if texts else self._encode_carefully(value, "The payload")

    def encode_all(self, values: list[T], first: int = 0) -> list[str]:
        """Each value as compact JSON. An error names its index, counted from `first`."""
        texts: list[str] = []
        for start in range(0, len(values), _CHUNK):
            chunk = values[start : start + _CHUNK]
            if encoded := self._encode_quickly(chunk):
                texts += encoded
                continue
            for index, value in enumerate(chunk, first + start):
                texts += self._encode_quickly([value]) or [
                    self._encode_carefully(value, f"The payload of item {index}")
                ]
        return texts

    def decode(self, text: str) -> T:
        """The value that `text` stands for."""
        try:
            return self._load(text)
        except (Exception, SystemExit) as error:
            misfit = _explain(error)
        raise misfit.error() from misfit.__cause__

    def _encode_quickly(self, values: list[T]) -> list[str] | None:
        """The texts, or None if there is any doubt."""
        if not self._quick:
            return None
        try:
            if checks.overflows(values, 256 * len(values)):
                return None
            lines = _plain.encode_lines(values)
            if self._decoder.decode_lines(lines) != values:
                return None
            if self._loose:
                # An IntEnum equals the int that it comes back as. marshal takes exact types only.
                marshal.dumps(self._loose(values), 2)
            texts = lines.decode().split("\n")
            texts.pop()
            if max(map(len, texts)) > 2 * checks.MAX_DEPTH:
                for line in lines.splitlines():
                    checks.check_text(line)
        except Exception:
            return None
        return texts

    def _encode_carefully(self, value: T, subject: str) -> str:
        misfits = []
        for dump in self._dumps:
            json = None
            try:
                json = _write(value, dump)
                checks.compare(value, self._load(json), partial(_is_untyped, self._shape))
                return json.decode()
            except Exception as error:
                misfits.append(_explain(error))
            if json is not None:
                try:
                    checks.survey(value)  # a NaN is the real cause of "expected float, got null"
                except (Misfit, RecursionError) as error:
                    misfits[0] = _explain(error)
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
        if len(text) > checks.MAX_BYTES:
            raise Misfit(checks.TOO_LARGE)
        json = text.encode()
        checks.check_text(json)
        _untyped.decode(json)
        return msgspec.json.format(json, indent=-1).decode()
    except (Misfit, ValueError, msgspec.DecodeError, RecursionError) as error:
        misfit = _explain(error)
    raise misfit.error()


def encode_result(value: Any) -> str:
    """The JSON form of a handler's result or progress, which is read back untyped."""
    try:
        json = _write(value, _with_pydantic(True))
        if b"null" in json and value is not None:  # which is how NaN is written
            checks.survey(value)
        return json.decode()
    except Exception as error:
        misfit = _explain(error)
    raise misfit.error("The value")


def peek(text: str) -> Any:
    """Plain values, for looking at an item; the text itself where SQL stored something else."""
    try:
        checks.check_text(text.encode())
        return _untyped.decode(text)
    except Exception:
        return text


def _write(value: Any, dump: Dump) -> bytes:
    """JSON that is within the limits."""
    too_large = False
    with suppress(Exception):  # `dump` meets the same trouble, or knows a way round it
        too_large = checks.overflows(value)
    if too_large:
        raise Misfit(checks.TOO_LARGE)
    try:
        json = dump(value)
        checks.check_text(json)
    except Exception as error:
        if isinstance(error, Misfit) and error.problem == checks.TOO_LARGE:
            raise
        checks.survey(value, _lenient_dump if isinstance(dump, partial) else dump)
        if isinstance(error, Misfit | RecursionError):
            raise
        raise Misfit(f"cannot be written as JSON ({type(error).__name__})") from None
    return json


def _explain(error: BaseException) -> Misfit:
    """A library's error without the values that it quotes. A user's own error stays the cause."""
    if isinstance(error, Misfit):
        error.__cause__ = None
        return error
    if isinstance(error, RecursionError):
        return Misfit(checks.TOO_DEEP)
    if isinstance(error, UnicodeEncodeError):
        return Misfit(checks.SURROGATE)
    if isinstance(error, msgspec.ValidationError):
        problem, _, place = str(error).partition(" - at `")
        if place.startswith("key` in `"):
            problem += " as a key"
        place = place.removeprefix("key` in `").removesuffix("`") or "$"
        if isinstance(inner := error.__cause__, _NestedMisfit):
            return Misfit(inner.problem, place + inner.place.removeprefix("$"))
        problem = re.sub(r"(?s)^(Invalid (?:enum )?value) .*", r"\1", problem)
        misfit = Misfit(f"does not fit its type: {problem[:500]}", place)
        misfit.__cause__ = error.__cause__
        return misfit
    if isinstance(error, msgspec.DecodeError):
        return Misfit(f"is not valid JSON: {str(error).removeprefix('JSON is malformed: ')}")
    reason = type(error).__name__
    with suppress(Exception):
        reason += f": {str(error)[:500]}"
    misfit = Misfit(f"cannot be rebuilt: {reason}")
    misfit.__cause__ = error
    return misfit


def _is_hashable(value: Any) -> bool:
    with suppress(TypeError):
        return hash(value) is not None
    return False


def _children(node: shapes.Type, step: Any = None) -> list[shapes.Type]:
    """The types directly inside `node`; of its fields, only the one that `step` names."""
    if fields := getattr(node, "fields", ()):
        return [f.type for i, f in enumerate(fields) if step in (None, f.name, i)]
    single = (getattr(node, name, None) for name in ("type", "item_type", "key_type", "value_type"))
    return [*filter(None, single), *getattr(node, "types", ()), *getattr(node, "item_types", ())]


def _nodes(node: shapes.Type, seen: set[int]) -> Iterator[shapes.Type]:
    if id(node) not in seen:
        seen.add(id(node))
        yield node
        for child in _children(node):
            yield from _nodes(child, seen)


def _is_any(node: shapes.Type) -> bool:
    return isinstance(node, shapes.AnyType) or getattr(node, "cls", None) is object


def _is_untyped(node: shapes.Type, path: Path) -> bool:
    if _is_any(node):
        return True
    if isinstance(node, shapes.UnionType | shapes.Metadata):
        return any(_is_untyped(child, path) for child in _children(node))
    return bool(path) and any(_is_untyped(child, path[1:]) for child in _children(node, path[0]))


def _check_carried(node: shapes.Type) -> None:
    custom = isinstance(node, shapes.CustomType) and node.cls is not object and node.cls
    if custom and not (
        "pydantic" in sys.modules and _uses_pydantic(custom, []) and _adapter(custom)
    ):
        raise TypeError(f"{getattr(custom, '__qualname__', custom)} has no JSON form")
    key = node.key_type if isinstance(node, shapes.DictType) else None
    if isinstance(key, (*_RECORDS, shapes.CollectionType, shapes.TupleType, shapes.BoolType)):
        raise TypeError("a dict's keys must be text or numbers")


def _has_sound_equality(node: shapes.Type) -> bool:
    """Whether `==` on this type looks at the class and at all of the data."""
    if isinstance(node, _RECORDS):
        cls: Any = get_origin(node.cls) or node.cls
        if isinstance(node, shapes.StructType):
            return cls.__struct_config__.eq and not inspect.isfunction(cls.__eq__)
        generated = inspect.isfunction(cls.__eq__) and cls.__eq__.__code__.co_filename == "<string>"
        return (
            generated
            and dataclasses.is_dataclass(cls)
            and cls.__dataclass_params__.eq  # type: ignore[union-attr]
            and all(field.compare for field in dataclasses.fields(cls))
        )
    return _is_any(node) or not isinstance(node, shapes.CustomType | shapes.RawType)


def _loose_parts(shape: shapes.Type) -> Callable[[list[Any]], list[Any]] | None:
    """A function that picks out the parts of values in which the type allows anything."""

    def is_loose(node: shapes.Type) -> bool:
        return any(map(_is_any, _nodes(node, set())))

    if not is_loose(shape):
        return None
    if not isinstance(shape, _RECORDS):
        return list
    pick = attrgetter(*(field.name for field in shape.fields if is_loose(field.type)))
    return lambda values: list(map(pick, values))


class _NestedMisfit(Misfit, ValueError):
    """Pydantic's refusal. As a `ValueError`, msgspec adds the place of the model to it."""


def _uses_pydantic(type: Any, seen: list[Any]) -> bool:
    if any(type is other for other in seen):
        return False
    seen.append(type)
    origin = get_origin(type) or type
    if hasattr(origin, "__pydantic_validator__") or hasattr(origin, "__get_pydantic_core_schema__"):
        return True
    if origin.__class__.__module__.startswith(("pydantic.", "annotated_types")):
        return True  # a constraint inside Annotated
    inside = [*get_args(type)]
    inside += [
        getattr(origin, name) for name in ("__value__", "__supertype__") if hasattr(origin, name)
    ]
    if inspect.isclass(origin):
        with suppress(NameError):
            inside += get_type_hints(origin, include_extras=True).values()
    return any(_uses_pydantic(each, seen) for each in inside)


def _adapter(type: Any) -> Any:
    """Pydantic's adapter, or None where it has none, as for a model inside a Struct."""
    return _cached_adapter(type) if _is_hashable(type) else _cached_adapter.__wrapped__(type)


@cache
def _cached_adapter(type: Any) -> Any:
    import pydantic

    try:
        return pydantic.TypeAdapter(type)
    except pydantic.PydanticUserError:
        return None


@cache
def _by_name() -> dict[str, bool]:
    import pydantic

    known = inspect.signature(pydantic.TypeAdapter.validate_json).parameters
    return {"by_name": True} if "by_name" in known else {}  # since pydantic 2.11


def _pydantic_load(adapter: Any, json: str | bytes) -> Any:
    try:
        return adapter.validate_json(json, **_by_name())
    except sys.modules["pydantic"].ValidationError as error:
        first = error.errors()[0]
    problem = "Invalid tag" if first["type"] == "union_tag_invalid" else first["msg"][:500]
    raise _NestedMisfit(f"does not fit its type: {problem}", first["loc"])


def _pydantic_dump(adapter: Any, by_alias: bool, value: Any) -> bytes:
    json: bytes = adapter.dump_json(value, by_alias=by_alias, round_trip=True, warnings=False)
    return msgspec.json.format(json, indent=-1)  # refuses the bare NaN that a model may ask for


def _lenient_dump(value: Any) -> bytes:
    json: bytes = sys.modules["pydantic_core"].to_json(value)
    return json


@cache
def _with_pydantic(by_alias: bool) -> Dump:
    def hook(value: Any) -> msgspec.Raw:
        if "pydantic" in sys.modules and _uses_pydantic(type(value), []):
            return msgspec.Raw(_pydantic_dump(_adapter(type(value)), by_alias, value))
        raise TypeError

    return msgspec.json.Encoder(enc_hook=hook).encode


def _decode_hook(type: Any, value: Any) -> Any:
    return value if type is object else _pydantic_load(_adapter(type), _plain.encode(value))
