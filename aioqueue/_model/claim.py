"""What workers and the database exchange."""

from datetime import UTC, datetime
from typing import Any, Literal, TypeVar

import msgspec

from aioqueue._model.item import Item
from aioqueue._model.payload import peek

T = TypeVar("T")


class Details(msgspec.Struct, frozen=True, gc=False):
    """An item's history and options. Most items have none, and their claims leave it out."""

    attempt: int = 1
    priority: int = 0
    key: str | None = None
    error: str | None = None
    crashes: int = 0
    cutoffs: int = 0
    requeues: int = 0
    metadata: str | None = None
    progress: str | None = None


PLAIN = Details()
decode_details = msgspec.json.Decoder(Details).decode


class Claim(msgspec.Struct, eq=False, gc=False):
    """An item that this process holds. Times are on the monotonic clock."""

    id: int
    data: str
    created: float
    details: Details
    token: int
    until: float = 0.0
    """When the lease lapses, at the earliest."""
    start_by: float = 0.0
    start_at: float = 0.0
    """Its booked start under a rate limit."""
    lost: bool = False
    completing: bool = False
    """The handler has called `complete`, so the item may vanish without being lost."""
    tries: int = 0
    progress: str | None = None
    saved_progress: str | None = None

    def item(self, queue: str, data: T) -> Item[T]:
        details = self.details
        return Item(
            id=self.id,
            queue=queue,
            data=data,
            created_at=datetime.fromtimestamp(self.created, UTC),
            attempt=details.attempt,
            error=details.error,
            priority=details.priority,
            key=details.key,
            progress=optional_json(self.progress or details.progress),
            metadata=optional_json(details.metadata) or {},
            claim=self.token,
        )


class Outcome(msgspec.Struct, omit_defaults=True, gc=False):
    """What to write for one item; mirrors the SQL type. None leaves a value as it is."""

    id: int
    claim: int
    state: Literal["done", "failed"] | None = None
    delay: float | None = None
    """None keeps the item's place."""
    deferred: bool = False
    """Keeps cron runs that are under way from taking it again."""
    attempt: int | None = None
    crashes: int | None = None
    cutoffs: int | None = None
    requeues: int | None = None
    error: str | None = None
    progress: str | None = None
    result: str | None = None
    tally: str | None = None
    """The report's counter for it."""


class Outcomes(msgspec.Struct):
    """What one round trip writes. Plain successes need no `Outcome` each."""

    done: list[Claim] = []
    results: dict[int, str] = {}
    others: dict[Claim, Outcome] = {}
    resent: bool = False

    def __len__(self) -> int:
        return len(self.done) + len(self.others)


def optional_json(text: str | None) -> Any:
    return None if text is None else peek(text)
