"""A background queue for asyncio on Postgres, after Drupal's Queue API."""

from aioqueue._app import App
from aioqueue._engine.attempt import (
    complete,
    complete_sync,
    current_item,
    current_items,
    set_progress,
)
from aioqueue._model.codecs import RawJSON
from aioqueue._model.errors import (
    AioqueueError,
    ConfigurationError,
    DatabaseError,
    DatabaseUnavailable,
    DelayedRequeue,
    FailItem,
    InvalidArgument,
    LeaseLost,
    PayloadError,
    Requeue,
    SchemaError,
    SuspendQueue,
    UnknownQueue,
)
from aioqueue._model.health import (
    FailureGroup,
    Health,
    QueueHealth,
    RunInfo,
    ScheduleInfo,
    Throughput,
)
from aioqueue._model.item import Item, State
from aioqueue._model.report import QueueReport, Report
from aioqueue._queue import Queue, SyncQueue
from aioqueue._workers.base import BatchWorker, QueueWorker
from aioqueue._workers.definition import WorkerDefinition
from aioqueue._workers.registry import worker

__all__ = [
    "AioqueueError",
    "App",
    "BatchWorker",
    "ConfigurationError",
    "DatabaseError",
    "DatabaseUnavailable",
    "DelayedRequeue",
    "FailItem",
    "FailureGroup",
    "Health",
    "InvalidArgument",
    "Item",
    "LeaseLost",
    "PayloadError",
    "Queue",
    "QueueHealth",
    "QueueReport",
    "QueueWorker",
    "RawJSON",
    "Report",
    "Requeue",
    "RunInfo",
    "ScheduleInfo",
    "SchemaError",
    "State",
    "SuspendQueue",
    "SyncQueue",
    "Throughput",
    "UnknownQueue",
    "WorkerDefinition",
    "complete",
    "complete_sync",
    "current_item",
    "current_items",
    "set_progress",
    "worker",
]
