"""Items on their way into a queue: checked and encoded, so that only the database can refuse."""

import sys
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from datetime import datetime
from itertools import islice
from typing import Any, Generic, Literal, TypedDict, TypeVar

from aioqueue._model import checks
from aioqueue._model.checks import Key
from aioqueue._model.durations import Duration, seconds
from aioqueue._model.errors import PayloadError
from aioqueue._model.payload import Codec

T = TypeVar("T")

# One call is one statement, and Postgres takes no message over 1 GiB.
MOST_BYTES = 512 * 2**20
MOST_ITEMS = 5_000_000
_CHUNK_BYTES = 2**22


class Options(TypedDict, Generic[T], total=False):
    """The keyword arguments of `create_item` and `create_items`."""

    delay: Duration | None
    run_at: datetime | None
    priority: int
    key: Key | Callable[[T], Key | None] | None
    unique_key: Key | Callable[[T], Key | None] | None
    on_duplicate: Literal["keep", "replace", "debounce"]
    after: int | Iterable[int] | None


@dataclass(slots=True)
class NewItems:
    """The arguments of the SQL function `create_items`, less those left at their defaults."""

    shared: dict[str, Any]
    columns: dict[str, list[str | None]]
    """One value for each item: `data`, and perhaps `keys`, `unique_keys` and `metadata`."""
    size: int = 0

    def __len__(self) -> int:
        return len(self.columns["data"])


def prepare(queue: str, codec: Codec[T], values: Iterable[T], options: Options[T]) -> NewItems:
    if not options and type(values) is tuple and len(values) == 1:  # the commonest call
        text = codec.encode(values[0])
        return NewItems({"queue": queue}, {"data": [text]}, len(text))
    if isinstance(values, str | bytes | Mapping) or not isinstance(values, Iterable):
        raise TypeError(
            f"create_items takes many payloads, not one {type(values).__name__}: use create_item"
        )
    new = NewItems({"queue": queue}, {"data": []})
    keyed: dict[str, Any] = {}
    if options:
        if unknown := options.keys() - Options.__optional_keys__:
            known = ", ".join([*Options.__annotations__, "connection"])
            raise TypeError(f"{min(unknown)} is not an option of create_item; they are {known}")
        new.shared |= _shared(**options)
        keyed = {
            name: key for name in ("key", "unique_key") if (key := options.get(name)) is not None
        }
    iterator = iter(values)
    count = 8
    while chunk := list(islice(iterator, count)):
        texts = codec.encode_all(chunk, len(new))
        # Other text takes up to four bytes a character, in memory or on the wire.
        size = sum(map(len, texts))
        if not all(map(str.isascii, texts)):
            size = sum(max(len(text.encode()), sys.getsizeof(text) - 80) for text in texts)
        new.size += size
        new.columns["data"] += texts
        for name, key in keyed.items():
            keys = map(key, chunk) if callable(key) else [key] * len(chunk)
            new.columns.setdefault(name + "s", []).extend([checks.key(k, name) for k in keys])
        if len(chunk) < count:
            break
        if new.size > MOST_BYTES or len(new) > MOST_ITEMS:
            break
        # Small chunks of large values, so that an endless input is refused in bounded memory.
        count = max(1, min(count * 8, 4096, count * _CHUNK_BYTES // size))
    if new.size > MOST_BYTES or len(new) > MOST_ITEMS:
        raise PayloadError(
            f"one call takes at most {MOST_ITEMS:,} items and {MOST_BYTES >> 20} MiB: "
            "split it, inside one transaction if it must be all or nothing"
        )
    return new


def _shared(
    *,
    delay: Duration | None = None,
    run_at: datetime | None = None,
    priority: int = 0,
    key: object = None,
    unique_key: object = None,
    on_duplicate: str = "keep",
    after: int | Iterable[int] | None = None,
) -> dict[str, Any]:
    shared: dict[str, Any] = {}
    if delay is not None:
        shared["delay"] = seconds(delay, "delay")
    if run_at is not None:
        if delay is not None:
            raise ValueError("give delay or run_at, not both")
        if not isinstance(run_at, datetime):
            raise TypeError(f"run_at must be a datetime, not {type(run_at).__name__}")
        if run_at.utcoffset() is None:
            raise ValueError("run_at is naive: give it a time zone, such as tzinfo=UTC")
        if not 1 < run_at.year < 9999:
            raise ValueError("run_at must lie between the years 2 and 9998")
        shared["run_at"] = run_at
    if checks.whole(priority, "priority", -4, 4):
        shared["priority"] = priority
    if on_duplicate != "keep":
        if on_duplicate not in ("replace", "debounce"):
            raise ValueError("on_duplicate must be 'keep', 'replace' or 'debounce'")
        if unique_key is None:
            raise ValueError("on_duplicate needs a unique_key")
        shared["on_duplicate"] = on_duplicate
    if after is not None and (parents := checks.ids(after, "an id in after")):
        shared["after"] = parents
    return shared
