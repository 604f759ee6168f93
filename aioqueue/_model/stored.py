"""Items as users see them, from the rows that are looked up."""

from typing import Any, TypeVar

from aioqueue._model.claim import optional_json
from aioqueue._model.errors import PayloadError
from aioqueue._model.item import Item
from aioqueue._model.payload import Codec, peek

T = TypeVar("T")


def item(row: Any, codec: Codec[T]) -> Item[T]:
    progress, result = optional_json(row["progress"]), optional_json(row["result"])
    return _item(row, data=payload(row["data"], codec), progress=progress, result=result)


def preview(row: Any) -> Item[str]:
    """Its texts may have been cut, so they stay texts."""
    return _item(row)


def payload(text: str, codec: Codec[T]) -> T:
    """One that does not fit the queue's type is shown as plain JSON."""
    try:
        return codec.decode(text)
    except PayloadError:
        return peek(text)  # type: ignore[no-any-return]


def _item(row: Any, **decoded: Any) -> Item[Any]:
    fields: dict[str, Any] = dict(row, metadata=optional_json(row["metadata"]) or {}, **decoded)
    return Item(**fields)
