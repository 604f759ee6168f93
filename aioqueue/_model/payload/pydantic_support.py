"""Pydantic's types, carried by pydantic. It is imported only if the user has imported it."""

import inspect
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache, lru_cache
from typing import Any, get_args, get_origin, get_type_hints

import msgspec

from aioqueue._model.payload.misfit import NestedMisfit


def involves(type: Any) -> bool:
    """Whether any part of `type` needs pydantic."""
    return "pydantic" in sys.modules and _involves(type, [])


def _involves(type: Any, seen: list[Any]) -> bool:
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
    return any(_involves(each, seen) for each in inside)


def adapter_for(type: Any) -> Any:
    """None if `type` needs no adapter or has none, as for a model inside a Struct."""
    if not involves(type):
        return None
    import pydantic

    try:
        return pydantic.TypeAdapter(type)
    except pydantic.PydanticUserError:
        return None


_cached_adapter = lru_cache(1024)(adapter_for)


@cache
def _by_name() -> dict[str, bool]:
    import pydantic

    known = inspect.signature(pydantic.TypeAdapter.validate_json).parameters
    return {"by_name": True} if "by_name" in known else {}  # since pydantic 2.11


def load(adapter: Any, json: str | bytes) -> Any:
    try:
        return adapter.validate_json(json, **_by_name())
    except sys.modules["pydantic"].ValidationError as error:
        first = error.errors(include_input=False)[0]
    problem = "Invalid tag" if first["type"] == "union_tag_invalid" else first["msg"][:500]
    raise NestedMisfit(f"does not fit its type: {problem}", first["loc"])


def dump(adapter: Any, by_alias: bool, value: Any) -> bytes:
    json: bytes = adapter.dump_json(value, by_alias=by_alias, round_trip=True, warnings=False)
    return msgspec.json.format(json, indent=-1)  # refuses the bare NaN that a model may ask for


def lenient_dump(value: Any) -> bytes:
    json: bytes = sys.modules["pydantic_core"].to_json(value)
    return json


@cache
def dump_mixed(by_alias: bool) -> Callable[[Any], bytes]:
    """msgspec's encoder, with pydantic for the models that it meets."""

    def hook(value: Any) -> msgspec.Raw:
        if adapter := _cached_adapter(value.__class__):
            return msgspec.Raw(dump(adapter, by_alias, value))
        raise TypeError

    return msgspec.json.Encoder(enc_hook=hook).encode


def decode_hook(type: Any, value: Any) -> Any:
    return value if type is object else load(_cached_adapter(type), msgspec.json.encode(value))
