"""Deadlines that a stop brings forward."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager
from math import inf

import anyio


class Deadlines:
    def __init__(self) -> None:
        self.stopping = False
        self._stop_at = inf
        self._clock = asyncio.get_running_loop().time
        self._scopes: dict[anyio.CancelScope, float | None] = {}

    def stop(self, timeout: float) -> None:
        self.stopping = True
        self._stop_at = min(self._stop_at, self._clock() + timeout)
        for scope, after_stop in self._scopes.items():
            self._bring_forward(scope, after_stop)

    @contextmanager
    def within(
        self, seconds: float = inf, *, after_stop: float | None = None, shield: bool = False
    ) -> Iterator[anyio.CancelScope]:
        """A stop ends the block at once or, with `after_stop`, that long past its timeout."""
        with anyio.move_on_after(seconds, shield=shield) as scope:
            if self.stopping:
                self._bring_forward(scope, after_stop)
            self._scopes[scope] = after_stop
            try:
                yield scope
            finally:
                del self._scopes[scope]

    def _bring_forward(self, scope: anyio.CancelScope, after_stop: float | None) -> None:
        if after_stop is None:
            scope.cancel()
        else:
            scope.deadline = min(scope.deadline, max(self._stop_at, self._clock()) + after_stop)
