"""The geometry of throughput charts, on a canvas of `STEPS` by 100."""

from collections.abc import Collection, Iterator
from datetime import datetime, timedelta
from math import floor, log10

from aioqueue import Throughput

STEPS = 60
WINDOWS = {"10m": 10, "1h": 60, "6h": 360}
"""The seconds in one step of each."""
_OUTCOMES = ("failed", "retried", "done")


class Chart:
    """The sum of some queues' outcomes, as stacked bars."""

    def __init__(self, series: Collection[Throughput]) -> None:
        self._first = next(iter(series), None)
        self.counts = {
            name: [sum(step) for step in zip(*(getattr(s, name) for s in series), strict=True)]
            for name in _OUTCOMES
        }
        self.totals = {name: sum(counts) for name, counts in self.counts.items()}
        self._per_minute = 60 / self._first.step if self._first else 0
        peak = max(map(sum, zip(*self.counts.values(), strict=True)), default=0)
        self.top = _round_up(peak * self._per_minute)
        """Items a minute at the top edge."""

    def __bool__(self) -> bool:
        return any(self.totals.values())

    def paths(self) -> Iterator[tuple[str, str]]:
        """Each outcome, with the SVG path of its bars."""
        floors = [100.0] * STEPS
        for name, counts in self.counts.items():
            bars = []
            for x, count in enumerate(counts):
                if count:
                    # One failure among thousands must still show.
                    height = min(max(100 * count * self._per_minute / self.top, 2), floors[x])
                    floors[x] -= height
                    bars.append(f"M{x}.1 {floors[x]:.1f}h.8v{height:.1f}h-.8z")
            yield name, "".join(bars)

    def steps(self) -> Iterator[tuple[datetime, dict[str, int]]]:
        """When each step began, and its outcomes."""
        if first := self._first:
            for x in range(STEPS):
                outcomes = {name: self.counts[name][x] for name in reversed(_OUTCOMES)}
                yield first.start + timedelta(seconds=x * first.step), outcomes


def _round_up(value: float) -> float:
    if value <= 0:
        return 1
    unit = 10.0 ** floor(log10(value))
    return next(unit * n for n in (1, 1.2, 1.6, 2, 3, 4, 5, 6, 8, 10) if unit * n >= value)
