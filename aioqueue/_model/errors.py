"""Every exception that aioqueue raises, and those that a handler raises to steer its item."""

from aioqueue._model.durations import Duration, seconds


class AioqueueError(Exception):
    """The base of all errors that aioqueue raises."""


class ConfigurationError(AioqueueError):
    """The app, a worker or the database address is set up in a way that cannot work."""


class UnknownQueue(ConfigurationError):
    """A run names a queue that has no worker in this app."""


class PayloadError(AioqueueError, ValueError):
    """A value cannot be stored, or rebuilt, as it is."""


class DatabaseUnavailable(AioqueueError):
    """Postgres cannot be reached or did not answer. A write in flight may have committed."""


class SchemaError(AioqueueError):
    """The database's schema is missing, or does not match this version of aioqueue."""


class LeaseLost(AioqueueError):
    """The running item is no longer this worker's, so its transaction must roll back."""


class DatabaseError(AioqueueError):
    """Postgres refused a statement, for example for lack of a privilege or of disk space."""


class InvalidArgument(DatabaseError, ValueError):
    """An argument that only the database could check is wrong."""


class Control(Exception):
    """The base of the exceptions with which a handler chooses its item's outcome."""


class Requeue(Control):
    """Send the item to the back of the queue. Uses no attempt."""


class DelayedRequeue(Control):
    """Run the item again after `delay`. Uses no attempt."""

    delay = 0.0

    def __init__(self, delay: Duration = 0) -> None:
        self.delay = seconds(delay, "delay")
        super().__init__(self.delay)


class SuspendQueue(Control):
    """Keep the item in its place, and start no more of this queue here for `delay`."""

    delay: float | None = None

    def __init__(self, message: str = "", delay: Duration | None = None) -> None:
        self.delay = None if delay is None else seconds(delay, "delay")
        super().__init__(message)


class FailItem(Control):
    """Keep the item as failed now, whatever attempts it has left."""
