"""Reads payload types and services from annotations."""

import inspect
import sys
from collections.abc import Callable
from functools import partial
from types import SimpleNamespace
from typing import Any, TypeVar, get_args, get_origin, get_type_hints

from aioqueue._model.errors import ConfigurationError


def underlying(function: Any) -> Any:
    """The function that does the work, beneath decorators, partials and `__call__`."""
    function = inspect.unwrap(function)
    if isinstance(function, partial):
        return underlying(function.func)
    if inspect.isclass(function):
        return underlying(function.__init__)
    return function if inspect.isroutine(function) else underlying(function.__call__)


def is_async(function: Any) -> bool:
    """Whether it, or anything that it wraps, is a coroutine function."""
    outermost = inspect.unwrap(function, stop=inspect.iscoroutinefunction)
    return any(map(inspect.iscoroutinefunction, (outermost, underlying(function))))


def label(function: Any) -> str:
    return str(getattr(function, "__qualname__", None) or type(function).__qualname__)


def parameters(function: Callable[..., Any]) -> list[inspect.Parameter]:
    return [
        parameter
        for parameter in inspect.signature(function).parameters.values()
        if parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
    ]


def resolve(function: Any, name: str, annotation: Any, owner: type | None = None) -> Any:
    """Evaluate one annotation, so that an unrelated one that only type checkers know is no bar."""
    if annotation is inspect.Parameter.empty:
        return Any
    inner = underlying(function)
    module = sys.modules.get(getattr(function, "__module__", ""))
    namespace = (vars(module) if module else {}) | getattr(inner, "__globals__", {})
    scope = {n: v for n, v in vars(owner or object).items() if isinstance(v, type)}
    for generic in (owner, inner):
        scope |= {each.__name__: each for each in getattr(generic, "__type_params__", ())}
    try:
        holder = SimpleNamespace(__annotations__={name: annotation})
        return get_type_hints(holder, namespace, scope, include_extras=True)[name]
    except (NameError, AttributeError, TypeError) as error:
        raise ConfigurationError(
            f"cannot read the annotation of {name!r} in {label(function)} ({error}): "
            "import or define that type at module level, outside `if TYPE_CHECKING`"
        ) from None


def specialise(annotation: Any, cls: type, owner: type) -> Any:
    """Fill in the type variables of an annotation written in `owner`, as its subclass sees them."""
    if cls is owner:
        return annotation
    for base in vars(cls).get("__orig_bases__", cls.__bases__):
        origin = get_origin(base) or base
        if isinstance(origin, type) and owner in origin.__mro__:
            annotation = specialise(annotation, origin, owner)
            given = dict(zip(getattr(origin, "__parameters__", ()), get_args(base), strict=False))
            if isinstance(annotation, TypeVar):
                return given.get(annotation, annotation)
            if get_origin(annotation) and (variables := annotation.__parameters__):
                return annotation[tuple(given.get(each, each) for each in variables)]
            break
    return annotation
