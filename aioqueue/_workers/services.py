"""Injection by type."""

import inspect
import logging
from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager
from functools import cached_property, wraps
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin

from aioqueue._concurrency.hosted import Hosted
from aioqueue._model.errors import ConfigurationError
from aioqueue._workers import signatures
from aioqueue._workers.signatures import label

log = logging.getLogger("aioqueue")

Scope = Literal["app", "item"]
Needs = dict[str, Any]
"""Maps parameter names to the types that they ask for."""


class Factory:
    """A function or generator, async or plain, in the form of a context manager."""

    def __init__(self, function: Callable[..., Any], scope: Scope = "item") -> None:
        self.function = function
        self.scope = scope
        inner = inspect.unwrap(function)
        self.yields = inspect.isasyncgenfunction(inner) or inspect.isgeneratorfunction(inner)
        self.is_async = inspect.isasyncgenfunction(inner) or inspect.iscoroutinefunction(inner)

        @wraps(function)
        async def awaited(*args: Any, **kwargs: Any) -> AsyncIterator[Any]:
            yield await function(*args, **kwargs)

        @wraps(function)
        def called(*args: Any, **kwargs: Any) -> Iterator[Any]:
            yield function(*args, **kwargs)

        self.open: Callable[..., Any]
        if inspect.isasyncgenfunction(function) or inspect.isgeneratorfunction(function):
            self.open = (asynccontextmanager if self.is_async else contextmanager)(function)
        elif self.yields:
            self.open = function  # already a context manager
        else:
            self.open = asynccontextmanager(awaited) if self.is_async else contextmanager(called)

    @cached_property
    def provides(self) -> Any:
        if inspect.isclass(self.function):
            return self.function
        annotation = inspect.signature(self.function).return_annotation
        kind = signatures.resolve(self.function, "return", annotation)
        if self.yields:
            kind = (get_args(kind) or [Any])[0]
        if kind is Any:
            raise ConfigurationError(
                f"service {label(self.function)} needs a return annotation that names its type"
            )
        return kind

    async def enter(self, stack: AsyncExitStack, *args: Any, **kwargs: Any) -> Any:
        manager = self.open(*args, **kwargs)
        if self.is_async:
            return await stack.enter_async_context(manager)
        return stack.enter_context(manager)


class Catalog:
    """The services that an app declares."""

    def __init__(self) -> None:
        self.factories: list[Factory] = []
        self.values: dict[Any, Any] = {}
        """Ready-made objects. They win over factories, so tests can replace a service."""

    def factory(self, kind: Any) -> Factory | None:
        if kind in self.values:
            return None
        found = [each for each in self.factories if each.provides == kind]
        if len(found) > 1:
            raise ConfigurationError(
                f"{label(found[0].function)} and {label(found[1].function)} both provide "
                f'{_name(kind)}: tell them apart with Annotated[{_name(kind)}, "name"]'
            )
        return found[0] if found else None

    def needs(
        self,
        function: Any,
        scope: Scope,
        given: frozenset[Any] = frozenset(),
        parameters: list[inspect.Parameter] | None = None,
        path: tuple[Factory, ...] = (),
    ) -> Needs:
        """What `function` asks for, checked all the way down. `given` types need no service."""
        needs: Needs = {}
        for parameter in signatures.parameters(function) if parameters is None else parameters:
            kind = signatures.resolve(function, parameter.name, parameter.annotation)
            kind = self._without_none(kind)
            place = f"parameter {parameter.name!r} of {label(function)}"
            if kind not in given and kind not in self.values:
                if (factory := self.factory(kind)) is None:
                    if parameter.default is not parameter.empty:
                        continue
                    raise ConfigurationError(
                        f"{place} has no annotation to find its service by"
                        if kind is Any
                        else f"no service provides {_name(kind)} for {place}: "
                        "add one with @app.service or app.provide"
                    )
                if factory in path:
                    raise ConfigurationError(f"services need each other in a circle at {place}")
                if factory.scope == "item" and scope == "app":
                    raise ConfigurationError(
                        f"{place} outlives the item service {_name(kind)}: "
                        "take it as a later parameter of process_item"
                    )
                inherited = given if factory.scope == "item" else frozenset()
                self.needs(factory.function, factory.scope, inherited, path=(*path, factory))
            if parameter.kind is parameter.POSITIONAL_ONLY:
                raise ConfigurationError(f"{place} gets a service by name: move it after the /")
            needs[parameter.name] = kind
        return needs

    def _without_none(self, kind: Any) -> Any:
        """`Client | None` asks for `Client`, unless the union itself is provided."""
        if get_origin(kind) in (Union, UnionType) and not (
            kind in self.values or self.factory(kind)
        ):
            members = [member for member in get_args(kind) if member is not NoneType]
            if len(members) == 1:
                return members[0]
        return kind


class Container:
    """The app-wide services of one event loop: built on first need, closed in reverse."""

    def __init__(self, catalog: Catalog) -> None:
        self.catalog = catalog
        self._hosts: dict[Any, Hosted[Any]] = {}
        self._built: list[Hosted[Any]] = []

    async def arguments(self, needs: Needs, given: Mapping[Any, Any]) -> dict[str, Any]:
        return {
            name: given[kind] if kind in given else await self.get(kind)
            for name, kind in needs.items()
        }

    async def get(self, kind: Any) -> Any:
        if (factory := self.catalog.factory(kind)) is None:
            return self.catalog.values[kind]
        if (host := self._hosts.get(kind)) is None:
            host = self._hosts[kind] = Hosted(self._build(kind, factory))
        try:
            return await host.value()
        except Exception:
            if self._hosts.get(kind) is host:
                del self._hosts[kind]  # the next need tries again
            raise

    async def close(self) -> None:
        unfinished = [host for host in self._hosts.values() if host not in self._built]
        for host in unfinished + self._built[::-1]:
            if error := await host.close():
                log.error("a service failed to close", exc_info=error)

    @asynccontextmanager
    async def _build(self, kind: Any, factory: Factory) -> AsyncIterator[Any]:
        arguments = await self.arguments(self.catalog.needs(factory.function, "app"), {})
        async with AsyncExitStack() as stack:
            value = await factory.enter(stack, **arguments)
            self._built.append(self._hosts[kind])
            yield value


def _name(kind: Any) -> str:
    return kind.__qualname__ if isinstance(kind, type) else str(kind).replace("typing.", "")
