"""Decides how many items to hold beyond the free slots."""

MOST_ITEMS = 2000
MOST_BYTES = 8 * 2**20


class Prefetch:
    """Holds enough to cover a round trip at the measured rate. Slow items are never hoarded."""

    def __init__(self, concurrency: int) -> None:
        self.items = 0
        self.fitting = MOST_ITEMS
        """How many items of the size last seen fit the memory bound."""
        self._concurrency = concurrency
        self._recent = 0.0
        self._round_trip = 0.0

    def finished(self, count: int, busy_seconds: float) -> None:
        if count and busy_seconds > 0:
            rate = self._concurrency * count / busy_seconds
            window = min(max(1.5 * self._round_trip, 0.02), 0.25)
            # One quick item says little about the next thousand.
            self._recent = max(count, 0.8 * self._recent)
            self.items = int(min(rate * window, 4 * self._recent, self.fitting, MOST_ITEMS))

    def claimed(self, count: int, size: int, round_trip: float) -> None:
        self._round_trip += (round_trip - self._round_trip) / 4
        self.fitting = max(1, MOST_BYTES * count // max(size, 1))
        self.items = min(self.items, self.fitting)

    def reset(self) -> None:
        self.items = 0
        self._recent = 0
