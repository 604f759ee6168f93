"""Prometheus metrics: depth, lag, outcomes and durations."""

import asyncio
import logging
import threading
from collections.abc import AsyncIterator, Iterator
from contextlib import ExitStack, asynccontextmanager
from time import perf_counter
from typing import Any

from aioqueue._app import App
from aioqueue._model.errors import AioqueueError, ConfigurationError
from aioqueue._model.health import COUNTED_STATES, Health
from aioqueue._model.item import Item
from aioqueue._model.report import OUTCOMES

try:
    from prometheus_client import REGISTRY, CollectorRegistry, Histogram, start_http_server
    from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
    from prometheus_client.registry import Collector
except ModuleNotFoundError as error:
    raise ImportError("metrics need prometheus_client: pip install prometheus-client") from error

__all__ = ["instrument", "serve"]

log = logging.getLogger("aioqueue")

_BUCKETS = (0.001, 0.005, 0.025, 0.1, 0.25, 0.5, 1, 2.5, 5, 15, 60, 300, 900, 3600)
_READING_SECONDS = 5
_LOOP_SECONDS = 0.1


def instrument(app: App, registry: CollectorRegistry = REGISTRY) -> None:
    """Add the app's metrics to `registry`. Call it before a run starts; a repeat does nothing."""
    metrics = _metrics(app) or _Metrics(app)
    if registry not in metrics.registries:
        registry.register(metrics)
        metrics.registries.append(registry)


@asynccontextmanager
async def serve(app: App, port: int, host: str = "127.0.0.1") -> AsyncIterator[int]:
    """Serve metrics over HTTP for a block that encloses the run. Yields the port; 0 picks one.

    It serves the registry that `instrument` was given, or else the default one.
    """
    metrics = _metrics(app) or _Metrics(app)
    with ExitStack() as stack:
        if not metrics.registries:
            instrument(app)
            stack.callback(lambda: REGISTRY.unregister(metrics))
            stack.callback(metrics.registries.remove, REGISTRY)
        try:
            server, _ = start_http_server(port, host, metrics.registries[0])
        except (OSError, OverflowError) as error:
            raise ConfigurationError(
                f"cannot serve metrics on {host}:{port} ({error}): choose another address"
            ) from None
        stack.callback(server.server_close)
        try:
            yield server.server_port
        finally:
            await asyncio.to_thread(server.shutdown)


class _Metrics(Collector):
    def __init__(self, app: App) -> None:
        self.registries: list[CollectorRegistry] = []
        self._app = app
        self._health: Health | None = None
        self._reader: threading.Thread | None = None
        self._lock = threading.Lock()
        self._durations = Histogram(
            "aioqueue_handler_duration_seconds",
            "How long handler calls took in this process.",
            ["queue"],
            buckets=_BUCKETS,
            registry=None,
        )
        app.around_items(self._timed)

    def describe(self) -> Iterator[Metric]:
        # Without this, registering would call `collect`, and so connect at import time.
        return self._families(None)

    def collect(self) -> Iterator[Metric]:
        return self._families(self._latest_health())

    def _timed(self, items: list[Item[Any]]) -> Iterator[None]:
        began = perf_counter()
        try:
            yield
        finally:
            self._durations.labels(items[0].queue).observe(perf_counter() - began)

    def _families(self, health: Health | None) -> Iterator[Metric]:
        yield from self._durations.collect()
        outcomes = CounterMetricFamily(
            "aioqueue_outcomes", "Outcomes that this process wrote.", labels=["queue", "outcome"]
        )
        totals = self._app.totals.copy()
        for name in self._app.workers:
            for outcome in OUTCOMES:
                outcomes.add_metric([name, outcome], totals[name][outcome])
        yield outcomes

        alive, ok = (health.alive, health.ok) if health else (False, False)
        yield GaugeMetricFamily("aioqueue_up", "Whether the databases answer.", alive)
        yield GaugeMetricFamily("aioqueue_healthy", "Whether health finds no problem.", ok)
        queues = health.queues if health else {}
        depth = GaugeMetricFamily("aioqueue_items", "Items by state.", labels=["queue", "state"])
        for name, queue in queues.items():
            for state in COUNTED_STATES:
                depth.add_metric([name, state], getattr(queue, state))
        yield depth
        for suffix, field, meaning in (
            ("items_capped", "capped", "Whether the counts of items are lower bounds."),
            ("lag_seconds", "lag", "How long the oldest due item has waited."),
            ("paused", "paused", "Whether the queue is paused."),
            ("workers", "workers", "Live processes that work the queue."),
        ):
            gauge = GaugeMetricFamily(f"aioqueue_{suffix}", meaning, labels=["queue"])
            for name, queue in queues.items():
                gauge.add_metric([name], getattr(queue, field))
            yield gauge

    def _latest_health(self) -> Health | None:
        """Read in a thread, since scrapes are blocking calls that may come from an event loop."""
        with self._lock:
            if self._reader is None or not self._reader.is_alive():
                self._reader = threading.Thread(target=self._read, daemon=True)
                self._reader.start()
            reader = self._reader
        try:
            asyncio.get_running_loop()
        except RuntimeError:
            reader.join(_READING_SECONDS)
            return None if reader.is_alive() else self._health
        reader.join(_LOOP_SECONDS)  # the previous reading is better than a stalled loop
        return self._health

    def _read(self) -> None:
        try:
            self._health = asyncio.run(asyncio.wait_for(self._app.health(), _READING_SECONDS))
        except (AioqueueError, TimeoutError) as error:
            self._health = None
            log.warning("the queues' metrics could not be read: %r", error)


def _metrics(app: App) -> _Metrics | None:
    owners = (getattr(each.function, "__self__", None) for each in app._around_items)
    return next((owner for owner in owners if isinstance(owner, _Metrics)), None)
