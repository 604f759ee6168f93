"""A worker's round trips: outcomes for claims, and renewals."""

import secrets
from itertools import repeat
from math import inf
from operator import attrgetter
from time import monotonic
from typing import Literal, NamedTuple

import msgspec

from aioqueue._model.claim import PLAIN, Claim, Outcomes, decode_details
from aioqueue._storage.caller import Caller

Status = Literal["more", "drained", "due", "throttled", "paused"]


class Cursors(NamedTuple):
    """Where claims start in each priority, from 4 down to -4."""

    at: list[float]
    id: list[int]
    follow: bool | None = None
    """Whether to skip to where other workers have come. None leaves their front alone."""

    @classmethod
    def head(cls) -> "Cursors":
        return cls([-inf] * 9, [0] * 9)


class Terms(NamedTuple):
    """How a queue is claimed, in the order of the SQL procedure's parameters."""

    queue: str
    lease_time: float
    key_concurrency: int = 1
    keep_done: float = 0
    since: float | None = None
    """When a `cron` or `run` began, by the server's clock. It skips what was put off since."""
    global_concurrency: int | None = None
    spacing: float | None = None
    batch_size: int = 1

    @property
    def finite(self) -> bool:
        return self.since is not None


class Reply(NamedTuple):
    status: Status | None
    wait: float
    claims: list[Claim]
    size: int
    cursors: Cursors
    missed: set[int]
    """Items that were no longer the worker's."""
    busy: set[int]
    """Items that were locked, whose outcomes must be sent again."""


def new_token() -> int:
    return secrets.randbits(62) + 1


async def exchange(
    database: Caller,
    terms: Terms,
    cursors: Cursors,
    want: int | None,
    token: int,
    outcomes: Outcomes,
) -> Reply:
    """Claims nothing if `want` is None, and only looks if it is 0."""
    done, results, others = outcomes.done, outcomes.results, list(outcomes.others.values())
    [reply] = await database.rows(
        "exchange",
        *terms,
        *cursors,
        want,
        token,
        *(_runs(done) if done else [None] * 3),
        msgspec.json.encode(results).decode() if results else None,
        msgspec.json.encode(others).decode() if others else None,
    )
    status, wait, ids, data, created, details, size, *place, missed, busy = reply
    claims = []
    if ids:
        details = [PLAIN if each is None else decode_details(each) for each in details]
        claims = list(map(Claim, ids, data, created, details, repeat(token)))
    cursors = Cursors(*place) if place[0] else Cursors.head()
    return Reply(status, wait or 0, claims, size or 0, cursors, set(missed or ()), set(busy or ()))


def _runs(claims: list[Claim]) -> tuple[list[int], list[int], list[int]]:
    """The first id, the last id and the token of each run of consecutive ids."""
    firsts, lasts, tokens = [], [], []
    last = token = -1
    for claim in sorted(claims, key=attrgetter("id")):
        if claim.id != last + 1 or claim.token != token:
            firsts.append(claim.id)
            lasts.append(last)
            tokens.append(token := claim.token)
        last = claim.id
    return firsts, [*lasts[1:], last], tokens


async def renew(database: Caller, queue: str, claims: list[Claim], lease_time: float) -> bool:
    """Extend leases and store progress. Marks the claims that are lost, and says if any is."""
    progress = [claim.progress for claim in claims]
    unsaved = [
        None if new is c.saved_progress else new for c, new in zip(claims, progress, strict=True)
    ]
    ids, tokens = [claim.id for claim in claims], [claim.token for claim in claims]
    sent = monotonic()
    lost = set(await database.value("renew", queue, ids, tokens, unsaved, lease_time))
    for claim, saved in zip(claims, progress, strict=True):
        claim.until, claim.saved_progress = sent + lease_time, saved
        if claim.id in lost:
            claim.lost, claim.start_by = True, 0
    return bool(lost)
