"""What the scenarios share."""

from collections.abc import Awaitable
from dataclasses import dataclass
from time import perf_counter
from typing import Any, NamedTuple

from aioqueue import App


class Row(NamedTuple):
    name: str
    value: float
    unit: str
    most: float | None = None
    """The target, where there is one."""


@dataclass
class Lab:
    """An empty database for one round of one scenario."""

    dsn: str
    scale: float

    def sized(self, count: int) -> int:
        return max(int(count * self.scale), 10)


@dataclass
class Note:
    id: int
    text: str


def notes(count: int, size: int = 100) -> list[Note]:
    """Payloads of about `size` bytes, in text that compresses about as well as prose."""
    words = " ".join(str(n * n * 7919 % 10007) for n in range(size // 3))[: size - 22]
    return [Note(n, words) for n in range(count)]


async def seconds(work: Awaitable[Any]) -> float:
    began = perf_counter()
    await work
    return perf_counter() - began


async def warm(app: App) -> None:
    """Install the schema and connect, so that no measurement pays for it."""
    await app.queue("warm").create_item(0)
    await app.queue("warm").delete_queue()


def expect(what: str, found: int, wanted: int) -> None:
    if found != wanted:
        raise RuntimeError(f"{what}: expected {wanted}, found {found}")
