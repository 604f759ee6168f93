"""Outcomes that have yet to be written."""

from collections import Counter

from aioqueue._model.claim import Claim, Outcome, Outcomes
from aioqueue._storage.exchange import Reply

_MOST_TRIES = 100


class Outbox:
    def __init__(self) -> None:
        self.held: set[Claim] = set()
        """Every claim whose outcome is not stored yet, from the moment it arrives."""
        self.pending = Outcomes()

    def add(self, claim: Claim, outcome: Outcome) -> None:
        self.pending.others[claim] = outcome

    def take(self, *, done_only: bool) -> Outcomes:
        taken, self.pending = self.pending, Outcomes()
        if done_only:
            taken.others, self.pending.others = {}, taken.others
        return taken

    def put_back(self, unconfirmed: Outcomes) -> None:
        self.pending.done += unconfirmed.done
        self.pending.results |= unconfirmed.results
        self.pending.others |= unconfirmed.others
        self.pending.resent |= bool(unconfirmed)

    def confirm(self, sent: Outcomes, reply: Reply) -> Counter[str]:
        """Let go of what was written, and count it."""
        # After a lost reply, an item that is missing was most likely settled by the first try.
        missed = set() if sent.resent else reply.missed
        self.held.difference_update(sent.done)
        lost = sum(claim.id in missed for claim in sent.done) if missed else 0
        tally = Counter(done=len(sent.done) - lost)
        for claim, outcome in sent.others.items():
            # A transaction that called `complete` and stays open decides for itself.
            if claim.id in reply.busy and not (claim.completing and claim.tries > _MOST_TRIES):
                claim.tries += 1
                self.add(claim, outcome)
                continue
            self.held.discard(claim)
            if claim.completing and claim.id in reply.missed:
                tally["done"] += 1
            elif outcome.tally and claim.id not in missed:
                tally[outcome.tally] += 1
        return tally
