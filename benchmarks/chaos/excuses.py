"""Which calls a fault excuses. Only a death, or a silence that can outlast a lease, excuses any.

So SIGTERM, killed backends and brief outages must cause no repeat at all.
"""

from collections import defaultdict
from dataclasses import dataclass
from math import inf

from benchmarks.chaos.ledger import Call, Fault, Ledger
from benchmarks.chaos.limits import LEASE

SLACK = 1.0
"""How long a healthy worker may take to start a claim, to store an outcome, or to reconnect."""
SHORTEST_SILENCE = LEASE * 2 / 3
"""A lease is renewed when this much of it is left."""


@dataclass(slots=True)
class Silence:
    """A span in which a worker may not have reached the database."""

    began: float
    ended: float


class Excuses:
    """The long silences of each worker."""

    def __init__(self, ledger: Ledger) -> None:
        self._silences: dict[str, list[Silence]] = defaultdict(list)
        for worker in {call.worker for call in ledger.calls}:
            faults = [f for f in ledger.faults if f.victim in (worker, None) and f.kind != "term"]
            for silence in _merged(faults):
                if silence.ended - silence.began >= SHORTEST_SILENCE:
                    self._silences[worker].append(silence)

    def silence(self, call: Call) -> Silence | None:
        """The silence, if any, that fell between the call's claim and its outcome."""
        for silence in self._silences[call.worker]:
            in_time = silence.began <= call.ended + SLACK
            if in_time and call.started <= silence.ended:
                return silence
        return None

    def explain(self, call: Call, repeat: Call) -> bool:
        """Whether `repeat` may follow `call`: never before the lease can have lapsed."""
        if call.raised and call.ended <= repeat.started:
            return True
        # A stopped worker may wake to start an item that has run elsewhere meanwhile.
        return any(
            silence and repeat.started >= silence.began + SHORTEST_SILENCE - SLACK
            for silence in (self.silence(call), self._woke_late(repeat, call))
        )

    def _woke_late(self, repeat: Call, call: Call) -> Silence | None:
        silence = self.silence(repeat)
        lapsed = silence and silence.began + SHORTEST_SILENCE - SLACK <= call.started
        return silence if lapsed and repeat.worker != call.worker else None


def _merged(faults: list[Fault]) -> list[Silence]:
    silences: list[Silence] = []
    for fault in sorted(faults, key=lambda fault: fault.began):
        ended = inf if fault.kind == "kill" else fault.ended + SLACK
        if silences and fault.began <= silences[-1].ended:
            silences[-1].ended = max(silences[-1].ended, ended)
        else:
            silences.append(Silence(fault.began, ended))
    return silences
