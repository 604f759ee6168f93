"""Registers workers, and finds them in modules and packages."""

import importlib
import inspect
import pkgutil
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from pathlib import Path
from types import ModuleType
from typing import Any, ForwardRef, TypeVar, Unpack, get_args, get_origin

from aioqueue._model import checks, codecs
from aioqueue._model.errors import ConfigurationError, UnknownQueue
from aioqueue._model.payload import Codec
from aioqueue._workers import signatures
from aioqueue._workers.base import T, Worker
from aioqueue._workers.definition import WorkerDefinition, WorkerOptions
from aioqueue._workers.signatures import label

W = TypeVar("W", bound=Callable[..., Any])

_MARK = "__aioqueue__"


class Registration:
    """A class or function, and the queue that it serves."""

    def __init__(self, target: Any, name: str, options: WorkerOptions) -> None:
        self.target = target
        self.method: str | None = None
        try:
            if unknown := options.keys() - WorkerOptions.__optional_keys__:
                known = ", ".join(WorkerOptions.__annotations__)
                raise TypeError(f"{min(unknown)} is not an option; the options are {known}")
            self.definition = WorkerDefinition(name, **options)  # type: ignore[arg-type]
            self._inspect(options)
        except (TypeError, ValueError) as error:
            raise ConfigurationError(f"worker {name!r:.80} ({label(target)}): {error}") from None

    def _inspect(self, options: WorkerOptions) -> None:
        target = self.function = self.target
        batch_options = options.keys() & {"batch_size", "batch_wait"}
        self.batched = bool(batch_options)
        if inspect.isclass(target):
            methods = [name for name in ("process_item", "process_items") if hasattr(target, name)]
            if len(methods) != 1:
                raise TypeError("a worker class needs either process_item or process_items")
            if inspect.isabstract(target):
                missing = sorted(vars(target)["__abstractmethods__"])
                raise TypeError(f"it must define {', '.join(missing)}")
            [self.method] = methods
            self.function = getattr(target, self.method)
            self.batched = self.method == "process_items"
            if batch_options and not self.batched:
                raise TypeError(f"{min(batch_options)} needs a BatchWorker")
        inner = signatures.underlying(self.function)
        if inspect.isgeneratorfunction(inner) or inspect.isasyncgenfunction(inner):
            raise TypeError("a generator would never run: remove the `yield`")
        self.is_async = signatures.is_async(self.function)

        signature = inspect.signature(self.function)
        unbound = self.method and not isinstance(
            inspect.getattr_static(target, self.method), staticmethod | classmethod
        )
        try:
            signature.bind_partial(*[None] * (2 if unbound else 1))
        except TypeError:
            raise TypeError("it must take the item's data as its first parameter") from None
        self.parameters = signatures.parameters(self.function)[1 if unbound else 0 :]

    @cached_property
    def codec(self) -> Codec[Any]:
        """Read late, since an annotation may name a type that its module defines further down."""
        kind: Any = Any
        classes = self.target.__mro__ if self.method else ()
        owner = next((each for each in classes if self.method in vars(each)), None)
        if self.parameters:
            first = self.parameters[0]
            kind = signatures.resolve(self.function, first.name, first.annotation, owner)
        if owner is not None:
            kind = signatures.specialise(kind, self.target, owner)
        if self.batched and kind is not Any:
            if (get_origin(kind) or kind) not in (list, Sequence):
                raise ConfigurationError(
                    f"{label(self.function)} takes a batch: annotate its data as list[...]"
                )
            kind = (get_args(kind) or [Any])[0]
        if kind in (Any, object) and Worker in classes:
            kind = signatures.specialise(T, self.target, Worker)
        if isinstance(kind, TypeVar):
            kind = kind.__bound__ or Any
        if isinstance(kind, ForwardRef):
            kind = signatures.resolve(self.target, "data", kind, self.target)
        return codecs.choose(kind)


class Registry(dict[str, Registration]):
    """An app's workers, by queue."""

    def add(self, registration: Registration) -> None:
        name = registration.definition.name
        if (known := self.setdefault(name, registration)) is not registration:
            raise ConfigurationError(f"queue {name!r} has a worker already: {label(known.target)}")

    def find(self, queue: object) -> tuple[str, Registration | None]:
        """The name and registration of a queue that is given by name or by worker."""
        if isinstance(queue, str) or not callable(queue):
            name = checks.queue_name(queue)  # type: ignore[arg-type]
            return name, self.get(name)
        found = [each for each in self.values() if each.target == queue] or marks(queue)
        if not found:
            raise UnknownQueue(f"{label(queue)} is not registered as a worker")
        if len(found) > 1:
            raise ConfigurationError(f"{label(queue)} serves several queues: give a queue's name")
        return found[0].definition.name, found[0]


def worker(name: str, **options: Unpack[WorkerOptions]) -> Callable[[W], W]:
    """Mark a class or function as the worker of queue `name`, for `app.include` to find."""
    check_decorator(name)

    def mark(target: W) -> W:
        setattr(target, _MARK, [*marks(target), Registration(target, name, options)])
        return target

    return mark


def check_decorator(name: object) -> None:
    if callable(name):
        raise ConfigurationError(f'{label(name)} needs a queue name: write worker("name")')


def marks(target: object) -> list[Registration]:
    """Its own registrations. A subclass inherits none."""
    return [each for each in inspect.getattr_static(target, _MARK, []) if _owns(target, each)]


def _owns(target: object, registration: Registration) -> bool:
    if registration.target is target or isinstance(target, type):
        return registration.target is target
    if inspect.isfunction(target):
        # functools.wraps copied the mark, so this decorator would silently not run.
        raise ConfigurationError(
            f"put @aioqueue.worker above the other decorators of {label(target)}"
        )
    return False


def discover(source: object) -> Iterator[Registration]:
    """The registrations of a worker, of a module, or of every module in a package."""
    if isinstance(source, str):
        source = importlib.import_module(source)
    if not isinstance(source, ModuleType):
        if not (found := marks(source)):
            raise ConfigurationError(
                f'{label(source)} is not a worker: decorate it with @aioqueue.worker("name")'
            )
        yield from found
        return
    for value in list(vars(source).values()):
        yield from marks(value)
    folders = getattr(source, "__path__", [])
    names = {module.name for module in pkgutil.iter_modules(folders)}
    # Python also imports folders that have no __init__.py, which pkgutil leaves out.
    names |= {file.parent.name for folder in folders for file in Path(folder).glob("*/*.py")}
    for name in sorted(names - {"__main__"}):
        if name.isidentifier():
            yield from discover(f"{source.__name__}.{name}")
