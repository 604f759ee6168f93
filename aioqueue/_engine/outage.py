"""Logs one line when a database goes away and one when it is back, however many parts notice."""

import logging
from time import monotonic

log = logging.getLogger("aioqueue")


class Outage:
    def __init__(self, address: object) -> None:
        self.error: Exception | None = None
        self._address = address
        self._failing: dict[object, int] = {}
        self._since = 0.0

    @property
    def seconds(self) -> float:
        return monotonic() - self._since if self._failing else 0

    def affects(self, part: object) -> bool:
        return part in self._failing

    def failed(self, part: object, error: Exception) -> float:
        """Returns how long `part` should wait before it tries again."""
        if not self._failing:
            self._since = monotonic()
            log.warning("%s; retrying", error)
        self.error = error
        failures = self._failing[part] = self._failing.get(part, 0) + 1
        return min(0.025 * 2.0 ** min(failures, 10), 1)

    def worked(self, part: object) -> None:
        if self._failing.pop(part, None) and not self._failing:
            self.error = None
            log.info(
                "Postgres at %s is back after %.0f s", self._address, monotonic() - self._since
            )
