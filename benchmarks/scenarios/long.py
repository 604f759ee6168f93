"""Steady load for a fixed time. These run once, however many runs are asked for."""

import asyncio
import math
import sys
import time
from typing import TypeVar

from benchmarks.errors import BenchmarkError
from benchmarks.lab import Lab
from benchmarks.record import percentile
from benchmarks.results import BEST_PYTHON, PYTHON_PEERS, Figure, Runs, Sample, Target, figure
from benchmarks.stream import stream
from benchmarks.systems import AIOQUEUE, OURS, System

T = TypeVar("T")
TICK = 0.01
STEADY_RATE = 5000
WARM_UP_SECONDS = 0.5
FIRST_PROBE = 40_000
LEAST_RATE = 50


async def sustained(lab: Lab) -> list[Figure]:
    """The highest rate that a producer and a worker hold for 60 s with p99 under 100 ms."""
    systems = [each for each in lab.systems if each.name in (OURS, *PYTHON_PEERS)]
    probed = {each.name: await _probe(lab, each) for each in systems}
    best_peer = sorted(systems[1:], key=lambda each: probed[each.name])[-1:]
    held: Runs = {
        each.name: [{"rate": await _hold(lab, each, probed[each.name])}]
        for each in (AIOQUEUE, *best_peer)
    }
    probes: Runs = {name: [{"rate": rate}] for name, rate in probed.items()}
    target = Target(">=", 4, BEST_PYTHON)
    return [
        figure("Held for 60 s, p99 under 100 ms", "items/s", held, "rate", target),
        figure("Held for 2 s, p99 under 100 ms", "items/s", probes, "rate"),
    ]


async def long_snapshot(lab: Lab) -> list[Figure]:
    """5,000 items a second for 2 minutes beside an open snapshot, a tenth committed 0.5 s late."""
    rate = lab.items(STEADY_RATE)
    count = round(rate * lab.seconds(120))
    late = count // 10
    async with stream(lab, AIOQUEUE, count, producers=2) as items, items.database.snapshot():
        await asyncio.gather(
            items.offer(rate * 0.9, TICK / 2, count - late),
            items.producers[1].call(
                "offer_late", first=count - late, count=late, rate=rate / 10, delay=0.5, timeout=180
            ),
        )
        waits = await items.waits()

    def p99(quarter: int) -> list[Sample]:
        parts = [_part(each, quarter, 4) for each in (waits[:-late], waits[-late:])]
        return [{"p99": percentile(parts[0] + parts[1], 0.99)}]

    first = "first 30 s"
    whole: Runs = {
        OURS: [{"items": count, "p99": percentile(waits, 0.99)}],
        "late commits": [{"items": late, "p99": percentile(waits[-late:], 0.99)}],
    }
    ends = {OURS: p99(3), first: p99(0)}
    return [
        figure("p99 beside an old snapshot", "ms", whole, "p99", Target("<", 25)),
        figure("p99 in its last 30 s", "ms", ends, "p99", Target("<=", 1.5, first)),
    ]


async def soak(lab: Lab) -> list[Figure]:
    """5,000 items a second for 10 minutes."""
    rate, seconds = lab.items(STEADY_RATE), lab.seconds(600)
    readings: list[tuple[float, float, float]] = []
    async with stream(lab, AIOQUEUE, round(rate * seconds), timed=False) as items:
        offer = asyncio.create_task(items.offer(rate, TICK))
        while len(readings) < 3 or not offer.done():
            readings.append((items.worker.memory(), *await items.database.sizes()))
            await asyncio.wait([offer], timeout=seconds / 200)
        await offer
        await items.waits()

    # Sizes rise and fall with autovacuum, so peaks are compared.
    def peaks(third: int) -> list[Sample]:
        columns = zip(*_part(readings, third, 3), strict=True)
        return [dict(zip(("memory", "tables", "indexes"), map(max, columns), strict=True))]

    middle = "middle third"
    runs = {OURS: peaks(2), middle: peaks(1), "first third": peaks(0)}
    return [
        figure("Memory, last third of 10 min", "MB", runs, "memory", Target("<=", 1.05, middle)),
        figure("Tables, last third of 10 min", "MB", runs, "tables", Target("<=", 1.2, middle)),
        figure("Indexes, last third of 10 min", "MB", runs, "indexes", Target("<=", 1.2, middle)),
    ]


async def _probe(lab: Lab, system: System) -> float:
    """The highest rate that holds for two seconds, to within about a tenth."""
    rate: float = system.pace / 2 if system.pace else FIRST_PROBE
    if lab.quick:
        return rate / 50
    good, bad = 0.0, math.inf
    while bad > good * 1.12 and rate >= LEAST_RATE:
        good, bad = (rate, bad) if await _holds(lab, system, rate, 2) else (good, rate)
        rate = rate / 1.5 if not good else min(rate * 1.5, math.sqrt(good * bad))
    return good


async def _hold(lab: Lab, system: System, rate: float) -> float:
    """Step down from `rate` until it holds for the full time."""
    while not await _holds(lab, system, rate, lab.seconds(60)) and not lab.quick:
        if (rate := rate * 0.88) < LEAST_RATE:
            raise BenchmarkError(f"{system.name} holds no rate with p99 under 100 ms")
    return rate


async def _holds(lab: Lab, system: System, rate: float, seconds: float) -> bool:
    """Whether 99% of items start within 100 ms. Gives up as soon as they cannot."""
    warm_up, count = round(rate * WARM_UP_SECONDS), max(1, round(rate * seconds))
    if rate < 1:
        return False
    async with stream(lab, system, warm_up + count) as items:
        offer, began, held = asyncio.create_task(items.offer(rate, TICK)), time.time(), True
        try:
            while held and not (await asyncio.wait([offer], timeout=0.25))[0]:
                behind = time.time() - began - await items.worker.call("progress") / rate
                held = behind < 2 and await items.worker.call("late") <= warm_up + count / 100
            if held:
                await offer
                held = percentile((await items.waits())[warm_up:], 0.99) < 100
        finally:
            offer.cancel()
    outcome = "held" if held else "did not hold"
    print(f"  {system.name} {outcome} {rate:,.0f} a second for {seconds:g} s", file=sys.stderr)
    return held


def _part(values: list[T], index: int, parts: int) -> list[T]:
    return values[len(values) * index // parts : len(values) * (index + 1) // parts]
