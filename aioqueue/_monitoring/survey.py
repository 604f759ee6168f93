"""Asks each of an app's databases the same question."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass
from typing import Generic, TypeVar

from aioqueue._model.errors import AioqueueError, DatabaseUnavailable
from aioqueue._storage.installed import installed
from aioqueue._storage.store import Store

T = TypeVar("T")

_PATIENCE = 5


@dataclass
class Survey(Generic[T]):
    answers: dict[Store, T]
    errors: dict[Store, AioqueueError]
    """A database is in neither while it waits for the app to install the schema."""

    def partial(self) -> list[T]:
        """The answers; an error only if there are none."""
        if self.errors and not self.answers:
            raise next(iter(self.errors.values()))
        return list(self.answers.values())


async def survey(
    stores: Iterable[Store], question: Callable[[Store], Awaitable[T]], *, migrates: bool
) -> Survey[T]:
    """Never migrates, and never waits long for a silent server."""
    result: Survey[T] = Survey({}, {})

    async def ask(store: Store) -> None:
        try:
            async with asyncio.timeout(_PATIENCE):
                if not migrates or await installed(store):
                    result.answers[store] = await question(store)
        except TimeoutError:
            result.errors[store] = DatabaseUnavailable(
                f"Postgres at {store.address} did not answer within {_PATIENCE} s"
            )
        except AioqueueError as error:
            result.errors[store] = error

    await asyncio.gather(*map(ask, stores))
    return result
