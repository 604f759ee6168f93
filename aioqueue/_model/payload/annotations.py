"""What a payload's type says about its values."""

import dataclasses
import inspect
from collections.abc import Callable, Iterator
from functools import lru_cache
from operator import attrgetter
from typing import Any, get_origin

import msgspec
from msgspec import inspect as shapes

from aioqueue._model.payload import pydantic_support
from aioqueue._model.payload.misfit import Path

_RECORDS = (shapes.DataclassType, shapes.StructType)
SCALARS = {
    type(None): shapes.NoneType(),
    bool: shapes.BoolType(),
    int: shapes.IntType(),
    float: shapes.FloatType(),
    str: shapes.StrType(),
}


def fields(value: Any) -> dict[str, Any] | None:
    """The data in a dataclass, Struct, attrs or pydantic object."""
    if (names := _field_names(type(value))) is None:  # type: ignore[arg-type]
        return None
    found = {name: getattr(value, name, msgspec.UNSET) for name in names}
    extra = getattr(value, "__pydantic_extra__", None)
    return found | extra if extra else found


@lru_cache(1024)
def _field_names(kind: Any) -> tuple[str, ...] | None:
    if dataclasses.is_dataclass(kind):
        return tuple(field.name for field in dataclasses.fields(kind))
    if hasattr(kind, "__pydantic_fields_set__"):
        return tuple(kind.model_fields)
    if hasattr(kind, "__attrs_attrs__"):
        return tuple(field.name for field in kind.__attrs_attrs__)
    return getattr(kind, "__struct_fields__", None)


def _children(node: shapes.Type, step: Any = None) -> list[shapes.Type]:
    """The types directly inside `node`; of its fields, only the one that `step` names."""
    if members := getattr(node, "fields", ()):
        return [f.type for i, f in enumerate(members) if step in (None, f.name, i)]
    single = (getattr(node, name, None) for name in ("type", "item_type", "key_type", "value_type"))
    return [*filter(None, single), *getattr(node, "types", ()), *getattr(node, "item_types", ())]


def nodes(node: shapes.Type, seen: set[int]) -> Iterator[shapes.Type]:
    if id(node) not in seen:
        seen.add(id(node))
        yield node
        for child in _children(node):
            yield from nodes(child, seen)


def _is_any(node: shapes.Type) -> bool:
    return isinstance(node, shapes.AnyType) or getattr(node, "cls", None) is object


def is_untyped(node: shapes.Type, path: Path) -> bool:
    if _is_any(node):
        return True
    if isinstance(node, shapes.UnionType | shapes.Metadata):
        return any(is_untyped(child, path) for child in _children(node))
    return bool(path) and any(is_untyped(child, path[1:]) for child in _children(node, path[0]))


def check_carried(node: shapes.Type) -> None:
    custom = isinstance(node, shapes.CustomType) and node.cls is not object and node.cls
    if custom and not pydantic_support.adapter_for(custom):
        raise TypeError(f"{getattr(custom, '__qualname__', custom)} has no JSON form")
    key = node.key_type if isinstance(node, shapes.DictType) else None
    if isinstance(key, shapes.CollectionType | shapes.TupleType | shapes.BoolType) or hasattr(
        key, "fields"
    ):
        raise TypeError("a dict's keys must be text or numbers")


def has_sound_equality(node: shapes.Type) -> bool:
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


def loose_parts(shape: shapes.Type) -> Callable[[list[Any]], list[Any]] | None:
    """A function that picks out the parts of values in which the type allows anything."""

    def is_loose(node: shapes.Type) -> bool:
        return any(map(_is_any, nodes(node, set())))

    if not is_loose(shape):
        return None
    if not isinstance(shape, _RECORDS):
        return list
    pick = attrgetter(*(field.name for field in shape.fields if is_loose(field.type)))
    return lambda values: list(map(pick, values))


def scalar_fields(shape: shapes.Type) -> dict[str, set[type]]:
    """The classes that each field allows, if this is a dataclass of bare scalars that runs no
    code of its own on being rebuilt. Otherwise empty."""
    if not isinstance(shape, shapes.DataclassType) or hasattr(shape.cls, "__post_init__"):
        return {}
    allowed = {}
    for field in shape.fields:
        members = getattr(field.type, "types", (field.type,))
        allowed[field.name] = {kind for kind, node in SCALARS.items() if node in members}
        default = inspect.getattr_static(get_origin(shape.cls) or shape.cls, field.name, None)
        computed = hasattr(default, "__get__") and not inspect.ismemberdescriptor(default)
        if computed or len(allowed[field.name]) < len(members):
            return {}
    return allowed
