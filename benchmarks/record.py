"""What the handlers recorded, and the checks on it."""

import math
from array import array
from base64 import b64decode
from collections.abc import Iterable
from dataclasses import dataclass
from operator import add

from benchmarks.errors import WrongResult
from benchmarks.process import Process


@dataclass
class Record:
    """The ledgers of all workers, merged. Lists are by item number; times need `timed`."""

    system: str
    runs: list[int]
    starts: list[float]
    waits: list[float]
    first: float
    most_running: int
    busy_workers: int

    @classmethod
    async def collect(cls, workers: list[Process]) -> "Record":
        """Fetch and merge the workers' ledgers."""
        ledgers = [await worker.call("record") for worker in workers]

        def merged(name: str, kind: str) -> list:  # type: ignore[type-arg]
            total, *others = (array(kind, b64decode(each[name])).tolist() for each in ledgers)
            for other in others:
                total = list(map(add, total, other))
            return total

        firsts = [each["first"] for each in ledgers if each["first"]]
        return cls(
            workers[0].system.name,
            merged("runs", "B"),
            merged("starts", "d"),
            merged("waits", "d"),
            min(firsts, default=0),
            max(each["most_running"] for each in ledgers),
            len(firsts),
        )

    def check_each_ran_once(self) -> None:
        """Raise `WrongResult` unless every item ran exactly once, and nothing else ran."""
        *runs, strays = self.runs
        if lost := runs.count(0):
            raise WrongResult(f"{self.system}: {lost} of {len(runs)} items never ran")
        if repeated := len(runs) - runs.count(1):
            raise WrongResult(f"{self.system}: {repeated} items ran more than once")
        if strays:
            raise WrongResult(f"{self.system}: items ran that were delayed, blocked or held")


def percentile(values: Iterable[float], share: float) -> float:
    """The least value that `share` of `values` do not exceed."""
    ordered = sorted(values)
    return ordered[math.ceil(share * len(ordered)) - 1]
