"""Items that a program claims and finishes by itself, with no worker."""

from functools import partial
from typing import Literal, NamedTuple

from aioqueue._model.claim import Claim, Outcomes
from aioqueue._storage.caller import Caller
from aioqueue._storage.exchange import Cursors, Terms, exchange, new_token
from aioqueue._storage.sharing import Sharing

Action = Literal["delete", "release", "renew"]
_Held = tuple[int, int | None]
"""An item's id, and the token of its claim."""


class Change(NamedTuple):
    """In the order of the SQL function's parameters."""

    queue: str
    action: Action
    seconds: float | None
    key_concurrency: int


class Manual:
    def __init__(self, database: Caller, sharing: Sharing) -> None:
        self._database = database
        self._sharing = sharing

    async def claim(self, terms: Terms, most: int) -> list[Claim]:
        cursors, claims = Cursors.head(), dict[int, Claim]()
        while want := most - len(claims):
            reply = await exchange(self._database, terms, cursors, want, new_token(), Outcomes())
            claims |= {claim.id: claim for claim in reply.claims}
            if reply.status != "more":
                break
            cursors = reply.cursors
        return list(claims.values())

    async def claim_one(self, terms: Terms) -> Claim | None:
        return await self._sharing.call(terms, self._claim_together, terms)

    async def change(self, change: Change, item: _Held) -> bool:
        if await self._sharing.call(change, partial(self._change, change), item):
            return True
        # It may only be locked. Waiting for that must not hold others up.
        return (await self._change(change, [item], wait=True))[0]

    async def _claim_together(self, group: list[Terms]) -> list[Claim | None]:
        claims = await self.claim(group[0], len(group))
        return [*claims, *[None] * (len(group) - len(claims))]

    async def _change(self, change: Change, items: list[_Held], wait: bool = False) -> list[bool]:
        distinct = list(dict.fromkeys(items))
        ids, tokens = zip(*distinct, strict=True)
        changed = await self._database.value("handle_items", *change, ids, tokens, wait)
        answers = dict(zip(distinct, changed, strict=True))
        return [answers.pop(item, False) for item in items]  # an item is deleted only once
