"""Checks on users' arguments, made before any SQL so that they cannot abort a transaction."""

from collections.abc import Iterable
from uuid import UUID

from aioqueue._model.item import STATES

Key = str | int | UUID

# A name and a key must fit in one index row together.
NAME_BYTES = 500
KEY_BYTES = 2000
LARGEST_ID = 2**63 - 1


def text(value: str, what: str, limit: int) -> str:
    """Return `value` if Postgres can store it in at most `limit` bytes."""
    if not isinstance(value, str):
        raise TypeError(f"{what} must be a string, not {type(value).__name__}")
    try:
        size = len(value[: limit + 1].encode())
    except UnicodeEncodeError:
        raise ValueError(f"{what} holds a lone surrogate, which is not valid Unicode") from None
    if not 0 < size <= limit:
        raise ValueError(f"{what} must be 1 to {limit} bytes long")
    if "\0" in value:
        raise ValueError(f"{what} holds a NUL character, which Postgres cannot store")
    return str.__str__(value)


def queue_name(value: str) -> str:
    return text(value, "a queue name", NAME_BYTES)


def key(value: Key | None, what: str) -> str | None:
    if value is None:
        return None
    if isinstance(value, int | UUID):
        value = str(value)
    return text(value, what, KEY_BYTES)


def whole(value: int, what: str, least: int = 1, most: int = 2**31 - 1) -> int:
    if isinstance(value, bool) or not isinstance(value, int):
        raise TypeError(f"{what} must be an integer, not {type(value).__name__}")
    if not least <= value <= most:
        raise ValueError(f"{what} must be from {least} to {most}, not {value}")
    return value


def ids(values: int | Iterable[int], what: str = "an id") -> list[int]:
    if isinstance(values, int):
        values = [values]
    return [whole(value, what, 0, LARGEST_ID) for value in values]


def optional_ids(values: Iterable[int] | None) -> list[int] | None:
    return None if values is None else ids(values)


def state(value: str | None) -> str | None:
    if value is not None and value not in STATES:
        raise ValueError(f"state must be one of {', '.join(STATES)}, not {value!r}")
    return value


def page(state_: str | None, after: int | None, limit: int) -> tuple[str | None, int, int]:
    """The arguments that choose a page of items."""
    return state(state_), whole(after or 0, "after", 0, LARGEST_ID), whole(limit, "limit", least=0)
