"""Turns a registered worker into one async call, with its services and middleware around it."""

import asyncio
import inspect
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import AsyncExitStack, ExitStack, asynccontextmanager
from functools import partial
from types import AsyncGeneratorType, CoroutineType, GeneratorType
from typing import Any, NamedTuple

from aioqueue._concurrency.threads import Threads
from aioqueue._concurrency.unswallowed import Unswallowed
from aioqueue._engine.attempt import current
from aioqueue._model.errors import ConfigurationError
from aioqueue._workers import signatures
from aioqueue._workers.base import Worker
from aioqueue._workers.definition import WorkerDefinition
from aioqueue._workers.registry import Registration
from aioqueue._workers.services import Container, Factory, Needs

Call = Callable[[Any], Awaitable[Any]]


class _Layer(NamedTuple):
    """Middleware (no `needs`) or an item service."""

    factory: Factory
    needs: Needs | None = None

    def open(self, values: dict[Any, Any]) -> Any:
        if self.needs is None:
            return self.factory.open(current.get().items())
        return self.factory.open(**{name: values[kind] for name, kind in self.needs.items()})

    def keep(self, value: Any, values: dict[Any, Any]) -> None:
        if self.needs is not None:
            values[self.factory.provides] = value


class Handler:
    """Checks at once that every service exists. `open` builds the worker."""

    def __init__(
        self,
        registration: Registration,
        definition: WorkerDefinition,
        container: Container,
        middleware: Sequence[Factory],
    ) -> None:
        self.definition = definition
        self.batched = registration.batched
        if not self.batched:
            definition.batch_size = 1
        elif definition.rate_limit:
            # One batch must not overshoot a whole period's allowance.
            definition.batch_size = min(definition.batch_size, definition.rate_limit[0])
        self._registration = registration
        self._container = container
        self._instance: object = None
        self._shared: dict[Any, Any] = {}
        """The app-wide services that items need, by type."""
        services: dict[Factory, _Layer] = {}
        try:
            self.decode = registration.codec.decode
            self._constructor = (
                self._needs(registration.target, "app") if registration.method else {}
            )
            self._arguments = self._needs(
                registration.function, "item", registration.parameters[1:]
            )
            self._collect(self._arguments, services)
        except ConfigurationError as error:
            raise ConfigurationError(f"worker {definition.name!r}: {error}") from None

        layers = [*map(_Layer, middleware), *services.values()]
        self._on_loop, self._in_thread = layers, list[_Layer]()
        if not registration.is_async:
            # Plain layers join the handler in its thread, unless an async service needs them.
            last = max((n for n, each in enumerate(layers) if each.factory.is_async), default=-1)
            self._on_loop = [
                each
                for each in layers[: last + 1]
                if each.factory.is_async or each.needs is not None
            ]
            self._in_thread = [each for each in layers if each not in self._on_loop]

    @asynccontextmanager
    async def open(self) -> AsyncIterator[Call]:
        registration = self._registration
        given = {WorkerDefinition: self.definition}
        values = await self._container.arguments(self._shared, given)
        function = registration.target
        if registration.method:
            if self._instance is None:
                arguments = await self._container.arguments(self._constructor, given)
                self._instance = function(**arguments)
            function = getattr(self._instance, registration.method)
        threads = Threads("aioqueue-handler")
        try:
            await _hook(self._instance, "setup", threads)
            if registration.is_async and not (self._on_loop or self._arguments):
                yield function
            else:
                call = self._call_in_layers if self._on_loop else self._call
                yield partial(call, function, values, threads)
            await _hook(self._instance, "teardown", threads)
        finally:
            threads.close()

    async def _call_in_layers(
        self, function: Any, shared: dict[Any, Any], threads: Threads, data: Any
    ) -> Any:
        values = shared.copy()
        with Unswallowed() as guard:
            async with AsyncExitStack() as stack:
                for layer in self._on_loop:
                    manager = layer.open(values)
                    if layer.factory.is_async:
                        layer.keep(await stack.enter_async_context(manager), values)
                    else:
                        layer.keep(stack.enter_context(manager), values)
                stack.push(guard.notice)
                return await self._call(function, values, threads, data)

    async def _call(
        self, function: Any, values: dict[Any, Any], threads: Threads, data: Any
    ) -> Any:
        if self._registration.is_async:
            result = self._invoke(function, values, data)
        else:
            result = await self._run_in_thread(threads, function, values, data)
        if result is not None and inspect.isawaitable(result):
            result = await result
        if isinstance(result, GeneratorType | AsyncGeneratorType):
            raise TypeError("the handler returned a generator, which would never run")
        if current.get().interruption is not None:
            raise asyncio.CancelledError
        return result

    async def _run_in_thread(self, threads: Threads, *args: Any) -> Any:
        attempt = current.get()
        attempt.in_thread = True
        result: Any = None
        try:
            result = await threads.run(self._in_its_thread, *args)
        finally:
            attempt.in_thread = False
            if not isinstance(result, CoroutineType):
                # A thread cannot be stopped, so its real outcome counts.
                attempt.interruption = None
        if attempt.interruption is not None:
            result.close()
            raise asyncio.CancelledError
        return result

    def _in_its_thread(self, function: Any, values: dict[Any, Any], data: Any) -> Any:
        if not self._in_thread:
            return self._invoke(function, values, data)
        values = values.copy()
        with Unswallowed() as guard, ExitStack() as stack:
            for layer in self._in_thread:
                layer.keep(stack.enter_context(layer.open(values)), values)
            stack.push(guard.notice)
            return self._invoke(function, values, data)

    def _invoke(self, function: Any, values: dict[Any, Any], data: Any) -> Any:
        return function(data, **{name: values[kind] for name, kind in self._arguments.items()})

    def _needs(self, function: Any, scope: Any, parameters: Any = None) -> Needs:
        given = frozenset([WorkerDefinition])
        return self._container.catalog.needs(function, scope, given, parameters)

    def _collect(self, needs: Needs, services: dict[Factory, _Layer]) -> None:
        """Order item services so that each follows those that it needs."""
        for kind in needs.values():
            factory = self._container.catalog.factory(kind)
            if factory is None or factory.scope == "app":
                self._shared[kind] = kind
            elif factory not in services:
                own = self._needs(factory.function, "item")
                self._collect(own, services)
                services[factory] = _Layer(factory, own)


async def _hook(instance: object, name: str, threads: Threads) -> None:
    method = getattr(instance, name, None)
    if method is None or getattr(method, "__func__", None) is getattr(Worker, name):
        return
    if signatures.is_async(method):
        result = method()
    else:
        result = await threads.run(method)
    if inspect.isawaitable(result):
        await result
