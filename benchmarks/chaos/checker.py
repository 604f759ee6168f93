"""Holds a ledger against the queue's promises. No I/O."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from itertools import pairwise
from math import inf

from benchmarks.chaos import limits
from benchmarks.chaos.excuses import Excuses
from benchmarks.chaos.ledger import Call, Ledger


class Checker:
    """Each rule yields a line for each breach."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._excuses = Excuses(ledger)
        self._calls: dict[int, list[Call]] = defaultdict(list)
        for call in ledger.calls:
            for item in call.items:
                self._calls[item].append(call)
        self._excused = {call for call in ledger.calls if self._excuses.silence(call)}
        # A transaction whose reply was lost has committed if any of its items ran.
        self._committed = [
            offer
            for offer in ledger.offers
            if offer.fate == "committed"
            or (offer.fate == "unknown" and any(self._calls[item] for item in offer.items))
        ]

    def breaches(self) -> dict[str, list[str]]:
        """The broken rules, by name."""
        rules = {
            "lost": self._lost(),
            "never committed, yet run": self._phantoms(),
            "stuck": self._ledger.left,
            "deadlock": ["Postgres logged one"] * self._ledger.deadlocks,
            "repeated without cause": self._repeats(),
            "out of key order": self._key_order(),
            "child before parent": self._family_order(),
            "over a concurrency limit": self._crowds(),
            "over the rate limit": self._bursts(),
            "not written exactly once": self._books(),
        }
        return {name: lines for name, rule in rules.items() if (lines := list(rule))}

    def figures(self) -> dict[str, object]:
        """What the run amounted to."""
        ledger, fates = self._ledger, Counter[str]()
        for offer in ledger.offers:
            fates[f"items {offer.fate}"] += len(offer.items)
        finishes = (sum(c.finished < inf for c in calls) for calls in self._calls.values())
        return {
            **dict(sorted(fates.items())),
            "faults": dict(Counter(fault.kind for fault in ledger.faults)),
            "handler calls": len(ledger.calls),
            "calls that a fault could excuse": len(self._excused),
            "items finished twice": sum(count > 1 for count in finishes),
            "rows written with complete": len(ledger.books),
        }

    def _finished(self, item: int) -> float:
        return min((call.finished for call in self._calls[item]), default=inf)

    def _lost(self) -> Iterator[str]:
        for offer in self._committed:
            for item in offer.items:
                if self._finished(item) == inf:
                    yield f"item {item} of {offer.queue} never finished"

    def _phantoms(self) -> Iterator[str]:
        real = {item for offer in self._committed for item in offer.items}
        run = {item for call in self._ledger.calls for item in call.items}
        return (f"item {item}" for item in sorted(run - real))

    def _repeats(self) -> Iterator[str]:
        for item, calls in self._calls.items():
            for call, repeat in pairwise(calls):
                if not self._excuses.explain(call, repeat):
                    yield f"item {item}: {call}, then {repeat}"

    def _in_order(self, first: int, then: int) -> bool:
        started = min((call.started for call in self._calls[then]), default=inf)
        # A call that completed its item has ended it, whatever the handler does afterwards.
        ends = (
            min(call.finished, call.ended)
            for call in self._calls[first]
            if call not in self._excused and not (call.queue == "books" and call.raised)
        )
        return max([self._finished(first), *ends]) <= started

    def _key_order(self) -> Iterator[str]:
        # Order is promised only once a commit is known to have come first.
        last: dict[str, int] = {}
        for offer in self._committed:
            if offer.queue == "ordered":
                known = last if offer.fate == "committed" else last.copy()
                for item, key in zip(offer.items, offer.keys or (), strict=True):
                    if key in known and not self._in_order(known[key], item):
                        yield f"item {item} started before item {known[key]} had ended"
                    known[key] = item

    def _family_order(self) -> Iterator[str]:
        for offer in self._committed:
            for parent in offer.parents:
                for child in offer.items:
                    if not self._in_order(parent, child):
                        yield f"item {child} started before item {parent} had ended"

    def _crowds(self) -> Iterator[str]:
        most = {
            "capped": limits.GLOBAL_CONCURRENCY,
            "tenants": limits.KEY_CONCURRENCY,
            "ordered": 1,
        }
        keys = {
            item: key
            for offer in self._committed
            for item, key in zip(offer.items, offer.keys or (), strict=False)
        }
        groups: dict[tuple[str, str | None], list[Call]] = defaultdict(list)
        for call in self._ledger.calls:
            if call.queue in most and call not in self._excused:
                groups[call.queue, keys.get(call.items[0])].append(call)
        for (queue, key), calls in groups.items():
            if (peak := _peak((call.started, call.ended) for call in calls)) > most[queue]:
                yield f"{peak} at once in {queue}, key {key}"

    def _bursts(self) -> Iterator[str]:
        starts = [call.started for call in self._ledger.calls if call.queue == "paced"]
        # Each slot may hold one start that was booked earlier and comes late.
        late = self._ledger.workers * limits.PACED_CONCURRENCY
        if (peak := _peak((at, at + 1) for at in starts)) > limits.STARTS_A_SECOND + late + 1:
            yield f"{peak} starts in one second"

    def _books(self) -> Iterator[str]:
        due = {item for offer in self._committed if offer.queue == "books" for item in offer.items}
        written = Counter(self._ledger.books)
        for item in sorted(due | written.keys()):
            if written[item] != (item in due):
                yield f"item {item} has {written[item]} rows"


def _peak(spans: Iterable[tuple[float, float]]) -> int:
    now = peak = 0
    for _, step in sorted(edge for start, end in spans for edge in ((start, 1), (end, -1))):
        now += step
        peak = max(peak, now)
    return peak
