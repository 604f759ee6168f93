"""The classes that workers inherit from."""

from abc import ABC, abstractmethod
from typing import Any, Generic, TypeVar

T = TypeVar("T")


class Worker(ABC, Generic[T]):
    """What both kinds of worker share. One instance serves all the items of a run."""

    def setup(self) -> Any:
        """Runs before a run's first item and after each suspension; async or plain."""

    def teardown(self) -> Any:
        """Runs after the last item if `setup` succeeded; async or plain."""


class QueueWorker(Worker[T]):
    """A worker that takes one item at a time. Constructor parameters are services."""

    @abstractmethod
    def process_item(self, data: T, /, *services: Any, **named: Any) -> Any:
        """Handle one item; async, or plain to run in a thread. Later parameters are services."""


class BatchWorker(Worker[T]):
    """A worker that takes up to `batch_size` items in one call."""

    @abstractmethod
    def process_items(self, data: list[T], /, *services: Any, **named: Any) -> Any:
        """Handle a batch. If it fails, each half is tried, until the bad item fails alone."""
