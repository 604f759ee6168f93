"""When a recurring item is due."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta, tzinfo
from zoneinfo import ZoneInfo

from aioqueue._model.errors import ConfigurationError

_NICKNAMES = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}


@dataclass(frozen=True)
class Schedule:
    """Adds `data`, which is JSON text, to `queue` at each tick of a cron expression.

    A fixed time runs once on both clock-change days: the first time it comes round, or as soon as
    the clock has jumped over it. If the minute or the hour starts with `*`, the schedule follows
    the wall clock, through a repeated hour too.
    """

    name: str
    queue: str
    expression: str
    timezone: str
    data: str

    def __post_init__(self) -> None:
        self.next_after(datetime.now(UTC))

    def next_after(self, moment: datetime) -> datetime:
        """The first tick strictly later than `moment`, in UTC."""
        if moment.utcoffset() is None:
            raise ValueError("moment must have a time zone")
        moment, zone, fields = moment.astimezone(UTC), self._zone(), self._fields()
        fixed = not any(field.startswith("*") for field in fields[-5:-3])
        start = moment.astimezone(zone).replace(tzinfo=None)
        if passes := _instants(start, zone):
            start -= passes[-1] - moment  # a repeated hour brings earlier wall times back
        ticks: list[datetime] = []
        for wall in self._wall_times(fields, start):
            instants = [_first_instant(wall, zone)] if fixed else _instants(wall, zone)
            ticks += [instant for instant in instants if instant > moment]
            if instants and instants[0] > moment:
                return min(ticks)
        raise self._error(f"the expression {self.expression!r} names a day that never comes")

    def _wall_times(self, fields: list[str], after: datetime) -> Iterator[datetime]:
        # cronsim gets naive times: given a zone, it can return a past time in a repeated hour,
        # and repeats a fixed time that has a seconds field.
        from cronsim import CronSim, CronSimError

        try:
            return CronSim(" ".join(fields), after)
        except (CronSimError, ValueError, TypeError, AssertionError) as error:
            raise self._error(
                f"{self.expression!r} is not a cron expression ({str(error).lower()}). Give "
                "'minute hour day month weekday', as in '30 2 * * *', with seconds in front if "
                f"you need them, or one of {', '.join(_NICKNAMES)}"
            ) from None

    def _fields(self) -> list[str]:
        if not isinstance(self.expression, str):
            raise self._error(f"the expression must be text, not {self.expression!r}")
        return _NICKNAMES.get(self.expression.strip().lower(), self.expression).split()

    def _zone(self) -> tzinfo:
        try:
            return UTC if self.timezone == "UTC" else ZoneInfo(self.timezone)
        except (LookupError, ValueError, TypeError, OSError):
            raise self._error(
                f"unknown time zone {self.timezone!r}. Give a name such as 'Europe/Berlin'; on a "
                "system with no time zone database, install tzdata"
            ) from None

    def _error(self, problem: str) -> ConfigurationError:
        return ConfigurationError(f"Schedule {self.name!r}: {problem}.")


def _instants(wall: datetime, zone: tzinfo) -> list[datetime]:
    """When the zone's clocks show `wall`: never, once or twice."""
    first, second = (wall.replace(tzinfo=zone, fold=fold).astimezone(UTC) for fold in (0, 1))
    return [] if first > second else sorted({first, second})


def _first_instant(wall: datetime, zone: tzinfo) -> datetime:
    """When the zone's clocks first reach `wall`, or jump over it."""
    while not (instants := _instants(wall, zone)):
        wall = wall.replace(second=0) + timedelta(minutes=1)
    return instants[0]
