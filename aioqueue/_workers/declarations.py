"""The part of `App` that a program fills in before it runs."""

import asyncio
import inspect
import logging
import zlib
from collections.abc import Callable, Iterable
from typing import Any, TypeVar, Unpack, overload

from aioqueue._model import checks, codecs
from aioqueue._model.errors import ConfigurationError, PayloadError, UnknownQueue
from aioqueue._model.payload import Codec
from aioqueue._model.schedule import Schedule
from aioqueue._workers.definition import WorkerDefinition, WorkerOptions
from aioqueue._workers.registry import Registration, Registry, check_decorator, discover
from aioqueue._workers.services import Catalog, Factory, Scope
from aioqueue._workers.signatures import label

log = logging.getLogger("aioqueue")

F = TypeVar("F", bound=Callable[..., Any])
QueueName = str | Callable[..., Any]
"""A queue's name, or its worker."""


class Declarations:
    """Workers, services, hooks and schedules."""

    def __init__(self) -> None:
        self._registry = Registry()
        self._catalog = Catalog()
        self._schedules: dict[str, Schedule] = {}
        self._before_cron: list[Callable[..., Any]] = []
        self._around_items: list[Factory] = []
        self._around_create: list[Factory] = []

    @property
    def workers(self) -> dict[str, WorkerDefinition]:
        """A copy of each registered worker's definition, by queue."""
        return {name: each.definition.checked_copy() for name, each in self._registry.items()}

    def worker(self, name: str, **options: Unpack[WorkerOptions]) -> Callable[[F], F]:
        """Register a class or function, async or plain, as the worker of queue `name`."""
        check_decorator(name)

        def register(target: F) -> F:
            self._registry.add(Registration(target, name, options))
            return target

        return register

    def include(self, source: object) -> None:
        """Register what `@aioqueue.worker` marked: a worker, a module, or a whole package."""
        for registration in discover(source):
            self._registry.add(registration)

    @overload
    def service(self, function: F, /) -> F: ...
    @overload
    def service(self, /, *, scope: Scope = "app") -> Callable[[F], F]: ...
    def service(self, function: Any = None, /, *, scope: Scope = "app") -> Any:
        """Provide the type that a function returns, or a generator yields, to whatever asks.

        It is built on first need and closed with the app; with `scope="item"`, for each item.
        """
        if scope not in ("app", "item"):
            raise ConfigurationError(f"scope must be 'app' or 'item', not {scope!r}")

        def register(function: F) -> F:
            self._catalog.factories.append(Factory(function, scope))
            return function

        return register if function is None else register(function)

    def provide(self, type: Any, value: object) -> None:
        """Provide a ready-made object as the service for `type`."""
        self._catalog.values[type] = value

    def before_cron(self, hook: F) -> F:
        """Call `hook(queues)` before each cron run. It may edit the definitions for that run."""
        self._before_cron.append(hook)
        return hook

    def around_items(self, middleware: F) -> F:
        """Wrap each handler call in a generator that gets the `items` and yields once.

        It sees the handler's exception, and may replace but not swallow it. A plain generator
        runs in a plain handler's own thread.
        """
        self._around_items.append(_generator(middleware))
        return middleware

    def around_create(self, hook: F) -> F:
        """Wrap each enqueue in a plain generator `hook(queue, count, metadata)` that yields once.

        What it puts in the dict `metadata` before it yields arrives as each `item.metadata`.
        """
        if (factory := _generator(hook)).is_async:
            raise ConfigurationError(f"{label(hook)} must not be async: `queue.sync` runs it too")
        self._around_create.append(factory)
        return hook

    def schedule(
        self,
        queue: QueueName,
        expression: str,
        data: object = None,
        timezone: str = "UTC",
        name: str | None = None,
    ) -> None:
        """Enqueue `data` at each tick of a cron expression, once however many processes run."""
        target, registration = self._registry.find(queue)
        try:
            text = self._codec(queue, registration).encode(data)
        except PayloadError as error:
            raise PayloadError(f"The schedule of {target!r} needs other data=. {error}") from None
        if name is None:
            name = f"{target} {expression} {timezone}"
            if name in self._schedules:
                name += f" {zlib.crc32(text.encode()):08x}"
        if checks.text(name, "a schedule's name", checks.KEY_BYTES) in self._schedules:
            raise ConfigurationError(f"schedule {name!r} exists already: give this one a name=")
        self._schedules[name] = Schedule(name, target, expression, timezone, text)

    def _codec(self, queue: QueueName, registration: Registration | None) -> Codec[Any]:
        if registration is None:
            return codecs.choose(Any)
        return codecs.PlainOr(registration.codec) if isinstance(queue, str) else registration.codec

    def _choose(self, queues: Iterable[QueueName] | None) -> dict[str, WorkerDefinition]:
        workers = self.workers
        if queues is None:
            return workers
        if isinstance(queues, str) or callable(queues):
            queues = [queues]
        names = [self._registry.find(queue)[0] for queue in queues]
        for name in names:
            if name not in workers:
                known = ", ".join(map(repr, workers)) or "none"
                raise UnknownQueue(
                    f"no worker is registered for queue {name!r}; the app has {known}"
                )
        return {name: workers[name] for name in names}

    async def _altered_for_cron(self) -> dict[str, WorkerDefinition]:
        def copied(queues: dict[str, WorkerDefinition]) -> dict[str, WorkerDefinition]:
            if any(n != each.name or n not in self._registry for n, each in queues.items()):
                raise ConfigurationError("before_cron cannot rename queues, or add unknown ones")
            return {name: each.checked_copy() for name, each in queues.items()}

        definitions = self.workers
        for hook in self._before_cron:
            edited = copied(definitions)
            try:
                if inspect.isawaitable(result := hook(edited)):
                    await result
                definitions = copied(edited)
            except (Exception, SystemExit, asyncio.CancelledError):
                if (task := asyncio.current_task()) and task.cancelling():
                    raise
                log.exception("before_cron hook %s failed; its edits are dropped", label(hook))
        return definitions


def _generator(function: Callable[..., Any]) -> Factory:
    if not (factory := Factory(function)).yields:
        raise ConfigurationError(f"{label(function)} must be a generator that yields once")
    return factory
