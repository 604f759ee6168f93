"""Figures, and the targets they are held to."""

import operator
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from statistics import median
from typing import Literal

from benchmarks.systems import OURS, PEERS

Sample = Mapping[str, float | None]
"""What one trial measured. `None` is a quantity that cannot be measured here."""
Runs = dict[str, list[Sample]]
"""Samples by label: a system's name, or a variant of aioqueue."""

BEST_PEER = "the best peer"
BEST_PYTHON = "the best Python peer"
PYTHON_PEERS = [name for name, peer in PEERS.items() if peer.language == "python"]
_GROUPS = {BEST_PEER: list(PEERS), BEST_PYTHON: PYTHON_PEERS}
_TESTS: dict[str, Callable[[float, float], bool]] = {
    ">=": operator.ge,
    "<=": operator.le,
    "<": operator.lt,
}


@dataclass(frozen=True)
class Target:
    """aioqueue's median against `bound`: a multiple of the row or group `of`, or else absolute."""

    test: Literal[">=", "<=", "<"]
    bound: float
    of: str | None = None


@dataclass
class Row:
    """One label's values."""

    label: str
    median: float
    low: float
    high: float
    values: list[float]
    items: int | None
    """How many items a run had."""


@dataclass
class Verdict:
    """How a target came out. It is skipped when a row that it needs was not measured."""

    target: str
    status: Literal["met", "missed", "skipped", "not judged"]
    measured: float | None = None
    against: str | None = None


@dataclass
class Figure:
    """One quantity, for aioqueue and whatever it is compared with."""

    title: str
    unit: str
    lower_is_better: bool
    rows: list[Row]
    verdicts: list[Verdict]
    ahead_of_us: list[str]
    """The peers with a better median."""


@dataclass
class Result:
    """What one scenario gave."""

    name: str
    title: str
    seconds: float
    figures: list[Figure]
    error: str | None = None

    @property
    def passed(self) -> bool:
        """Whether it ran to its end and missed no target."""
        statuses = [verdict.status for each in self.figures for verdict in each.verdicts]
        return self.error is None and "missed" not in statuses


def figure(title: str, unit: str, runs: Runs, key: str, *targets: Target) -> Figure:
    """Sum up the quantity `key` of `runs`. More is better for items, less for other units."""
    lower = not unit.startswith("items")
    rows = []
    for label, samples in runs.items():
        if values := [value for sample in samples if (value := sample[key]) is not None]:
            items = round(median(sample.get("items") or 0 for sample in samples)) or None
            rows.append(Row(label, median(values), min(values), max(values), values, items))
    ranked = {r.label: r.median for r in sorted(rows, key=lambda r: r.median, reverse=not lower)}
    ahead = list(ranked)[: list(ranked).index(OURS)] if OURS in ranked else []
    verdicts = [_judge(target, unit, ranked) for target in targets]
    return Figure(title, unit, lower, rows, verdicts, [name for name in ahead if name in PEERS])


def _judge(target: Target, unit: str, ranked: dict[str, float]) -> Verdict:
    text = f"{target.test} {target.bound:,.5g}" + (f"x {target.of}" if target.of else f" {unit}")
    measured, against = ranked.get(OURS), None
    if target.of and measured is not None:
        group = _GROUPS.get(target.of, [target.of])
        against = next((label for label in ranked if label in group), None)
        measured = measured / ranked[against] if against and ranked[against] else None
    if measured is None:
        return Verdict(text, "skipped")
    met = _TESTS[target.test](measured, target.bound)
    return Verdict(text, "met" if met else "missed", measured, against)
