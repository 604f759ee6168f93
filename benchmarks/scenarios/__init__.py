"""The scenarios by name, in the order that they run. A docstring is its scenario's title."""

from collections.abc import Awaitable, Callable

from benchmarks.lab import Lab
from benchmarks.results import Figure
from benchmarks.scenarios import draining, enqueueing, flow, long, scale, sizing

Scenario = Callable[[Lab], Awaitable[list[Figure]]]

SHORT: dict[str, Scenario] = {
    "drain": draining.no_op,
    "cost": draining.cost,
    "bulk": enqueueing.bulk,
    "single": enqueueing.single,
    "latency": enqueueing.latency,
    "sleep-1000": draining.thousand_sleepers,
    "sleep-100": draining.hundred_sleepers,
    "million": scale.million,
    "snapshot": scale.snapshot,
    "crowded": scale.crowded,
    "busy-queues": scale.busy_queues,
    "idle-queues": scale.idle_queues,
    "processes": scale.many_processes,
    "empty-cron": scale.empty_cron,
    "beside-flow": flow.beside_flow,
    "keys": flow.keys,
    "batch": flow.batch,
    "keep-done": flow.keep_done,
    "fan-in": flow.fan_in,
    "rate-limit": flow.rate_limit,
    "footprint": sizing.footprint,
}
LONG: dict[str, Scenario] = {
    "sustained": long.sustained,
    "long-snapshot": long.long_snapshot,
    "soak": long.soak,
}
SCENARIOS = SHORT | LONG
GROUPS = {"short": list(SHORT), "long": list(LONG)}
