"""The pytest plugin. It stands outside the package so that loading it imports nothing."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from aioqueue import App


@pytest.fixture
def aioqueue_isolate() -> Iterator[Callable[..., App]]:
    """`aioqueue_isolate(app, services=None, dsn=None)` isolates the app until the test ends.

    It returns the app, which an async test then opens with `async with`.
    """
    from aioqueue.testing import isolated

    with ExitStack() as stack:

        def isolate(*args: Any, **kwargs: Any) -> App:
            return stack.enter_context(isolated(*args, **kwargs))

        yield isolate
