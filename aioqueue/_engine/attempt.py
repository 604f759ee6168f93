"""One call of a handler, and what the handler can ask of it."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from math import inf
from typing import Any, Literal

import msgspec

from aioqueue._model.claim import Claim
from aioqueue._model.errors import LeaseLost
from aioqueue._model.item import Item
from aioqueue._model.payload import encode_result
from aioqueue._storage import adapters
from aioqueue._storage.statement import Statement
from aioqueue._workers.definition import WorkerDefinition

Interruption = Literal["stop", "deadline", "timeout", "lost"]


class Origin(msgspec.Struct, frozen=True):
    """What the attempts of one queue share."""

    definition: WorkerDefinition
    schema: str
    batched: bool
    endless: bool
    """True under `working`."""


class Attempt(msgspec.Struct, eq=False):
    origin: Origin
    claims: list[Claim]
    started: float
    """When it got its slot."""
    deadline: float = inf
    task: "asyncio.Task[None] | None" = None
    entered: bool = False
    """Whether its task has begun: one that is cancelled sooner would skip its own clean-up."""
    called: bool = False
    in_thread: bool = False
    interruption: Interruption | None = None
    data: Any = None
    plain: bool = True
    """False once it has completed or reported progress, which its outcome must allow for."""
    halves: list[list[Claim]] | None = None
    """The parts of a failed batch that follow in the same slot."""

    def interrupt(self, reason: Interruption) -> None:
        if self.interruption is None:
            self.interruption = reason
            if self.entered and not self.in_thread and self.task is not None:
                self.task.cancel()

    def items(self) -> list[Item[Any]]:
        values = self.data if self.origin.batched else [self.data]
        name = self.origin.definition.name
        return [claim.item(name, data) for claim, data in zip(self.claims, values, strict=True)]


current: ContextVar[Attempt] = ContextVar("aioqueue.attempt")


def current_item() -> Item[Any]:
    """The item that the calling handler is processing."""
    attempt = _running("current_item")
    if attempt.origin.batched:
        raise RuntimeError("a batch worker has many items: call current_items()")
    return attempt.items()[0]


def current_items() -> list[Item[Any]]:
    """The items of the running batch, in the order of its data."""
    return _running("current_items").items()


def set_progress(value: object) -> None:
    """Show `value` as the running item's `progress` within about a second. A retry sees it too."""
    attempt = _running("set_progress")
    text = encode_result(value)
    attempt.plain = False
    for claim in attempt.claims:
        claim.progress = text


async def complete(*, connection: object) -> None:
    """Finish the running item or batch inside `connection`'s transaction.

    The transaction's writes then happen exactly once. Raises `LeaseLost`, which must roll the
    transaction back, if another worker has taken the item.
    """
    with _completing("complete") as statement:
        _check(await adapters.execute(connection, statement))


def complete_sync(*, connection: object) -> None:
    """`complete` for plain handlers and blocking connections."""
    with _completing("complete_sync") as statement:
        _check(adapters.execute_sync(connection, statement))


@contextmanager
def _completing(function: str) -> Iterator[Statement]:
    attempt = _running(function)
    claims, definition = attempt.claims, attempt.origin.definition
    attempt.plain = False
    earlier = claims[0].completing
    for claim in claims:
        claim.completing = True
    arguments = {
        "queue": definition.name,
        "ids": [claim.id for claim in claims],
        "claims": [claim.token for claim in claims],
        "keep": float(definition.keep_done),
    }
    try:
        yield Statement(attempt.origin.schema, "complete", arguments)
    except BaseException:
        for claim in claims:
            claim.completing = earlier
        raise


def _check(completed: bool) -> None:
    if not completed:
        raise LeaseLost(
            "the item was cancelled or is no longer this worker's, or the connection is to "
            "another database than its queue: the transaction must roll back"
        )


def _running(function: str) -> Attempt:
    if (attempt := current.get(None)) is None:
        raise RuntimeError(f"{function}() works only inside a worker's process_item")
    return attempt
