"""An item as users see it."""

from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Generic, Literal, TypeVar, get_args

T = TypeVar("T")

State = Literal["ready", "delayed", "running", "failed", "blocked", "done", "cancelled"]
"""Where an item stands."""
STATES: tuple[State, ...] = get_args(State)


@dataclass(frozen=True, slots=True, kw_only=True)
class Item(Generic[T]):
    """One item at the moment it was claimed or looked up."""

    id: int
    queue: str
    data: T = field(repr=False)
    """The payload. A stored one that does not fit the queue's type shows as plain JSON."""
    created_at: datetime
    state: State = "running"
    attempt: int = 1
    """The attempt that runs now or next; for a finished item, its last."""
    error: str | None = None
    """The latest failure: a one-line summary first, then where it was raised."""
    priority: int = 0
    key: str | None = None
    unique_key: str | None = None
    run_at: datetime | None = None
    finished_at: datetime | None = None
    waiting_for: int = 0
    """How many of the items named in `after` are not done yet."""
    blocked_by: int | None = None
    """An item that holds this one back: a parent, or one ahead of it in its key."""
    progress: Any = field(default=None, repr=False)
    result: Any = field(default=None, repr=False)
    metadata: dict[str, str] = field(default_factory=dict, repr=False)
    """What `around_create` hooks attached, such as a trace context."""
    claim: int | None = field(default=None, repr=False)
    """The token that shows whether the item has been claimed again since."""
