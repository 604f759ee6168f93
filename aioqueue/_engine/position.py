"""Where a queue's next claim starts."""

from math import inf

from aioqueue._storage.exchange import Cursors

_FURTHEST_HEARSAY = 5.0


class Position:
    """Cursors move forward with each claim. Late commits and releases land behind them."""

    def __init__(self) -> None:
        self.cursors = Cursors.head()
        # Kept apart, since a claim that is in flight will replace the cursors.
        self._rewinds: dict[int, tuple[float, int]] = {}

    def found(self, priority: int, at: float, id: int) -> None:
        """A scan from the head found this item."""
        self._rewind(4 - priority, (at, id - 1))

    def heard(self, at: float) -> bool:
        """Someone announced an item. False if it lies too far back to go without a scan."""
        near = [n for n, cursor in enumerate(self.cursors.at) if at >= cursor - _FURTHEST_HEARSAY]
        for index in near:
            self._rewind(index, (at, 0))
        return len(near) == len(self.cursors.at)

    def reset(self) -> None:
        self.cursors = Cursors.head()

    def next(self, *, backlog: bool) -> Cursors:
        """On a backlog a worker follows the others' front, unless it has gone back."""
        at, id, follow = self.cursors
        for index, place in self._rewinds.items():
            if place < (at[index], id[index]):
                (at[index], id[index]), follow = place, False
        self._rewinds.clear()
        return Cursors(at, id, bool(follow) if backlog else None)

    def _rewind(self, index: int, place: tuple[float, int]) -> None:
        self._rewinds[index] = min(place, self._rewinds.get(index, (inf, 0)))
