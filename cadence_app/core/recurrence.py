"""When a schedule's occurrences fall. Instants are integers, as everywhere inside Cadence."""

from abc import ABC, abstractmethod
from bisect import bisect_left
from dataclasses import dataclass
from datetime import UTC, timedelta, timezone, tzinfo
from functools import lru_cache
from zoneinfo import ZoneInfo

from cronsim import CronSim

from cadence_app.core import clock

NEVER = clock.LATEST + 1
MINUTE = 60 * clock.SECOND


class Recurrence(ABC):
    @abstractmethod
    def after(self, instant: int) -> int:
        """Return the first occurrence later than `instant`, or `NEVER`."""

    def latest(self, first: int, now: int) -> int:
        """Return the last occurrence from `first` to `now`.

        It bisects, because there may be too many to walk through.
        """
        if self.after(first) > now:
            return first
        low, high = first, now
        while high - low > 1:
            middle = (low + high) // 2
            if (following := self.after(middle)) <= now:
                low = following - 1
                if self.after(following) > now:
                    break
            else:
                high = middle
        return self.after(low)


@dataclass(slots=True)
class Interval(Recurrence):
    """Repeats `cycle` from `anchor`, with each cycle cut into equal `parts`.

    Every occurrence is computed from the anchor, so rounding errors do not add up.
    """

    anchor: int
    cycle: int
    parts: int = 1

    def number(self, instant: int) -> int:
        """Return the number of the first occurrence at or after `instant`."""
        return -((self.anchor - instant) * self.parts // self.cycle)

    def after(self, instant: int) -> int:
        number = max(self.number(instant + 1), 1)
        return min(self.anchor + number * self.cycle // self.parts, NEVER)


@dataclass(slots=True)
class Cron(Recurrence):
    """A cron expression of five fields, or of six with the seconds first."""

    expression: str
    zone: str
    #: The schedule has no occurrence until this instant.
    anchor: int = 0

    def after(self, instant: int) -> int:
        instant = max(instant, self.anchor)
        return _cron(self.expression, self.zone, instant - instant % clock.SECOND)


@dataclass(slots=True)
class Succession(Recurrence):
    """Has the occurrences of `former` up to and including `until`, and then those of `latter`."""

    former: Recurrence
    until: int
    latter: Recurrence

    def after(self, instant: int) -> int:
        if instant < self.until and (found := self.former.after(instant)) <= self.until:
            return found
        return self.latter.after(max(instant, self.until))


def recurrence_of(
    cron: str | None, zone: str | None, anchor: int | None, every: int | None, parts: int | None
) -> Recurrence:
    """Return the recurrence that a schedule's columns describe."""
    if every:
        return Interval(anchor or 0, every, parts or 1)
    return Cron(str(cron), str(zone), anchor or 0)


@lru_cache(maxsize=8192)
def _cron(expression: str, zone: str, instant: int) -> int:
    fields = expression.split()
    if len(fields) == 5:
        elapsed = fields[0].startswith("*") or fields[1].startswith("*")
        return (_by_offsets if elapsed else _next)(expression, ZoneInfo(zone), instant)
    # cronsim keeps a daily time to once a day across a clock change only if it has five fields.
    seconds, minutes = f"{fields[0]} * * * * *", " ".join(fields[1:])
    minute = _cron(minutes, zone, instant - instant % MINUTE - clock.SECOND)
    if minute <= instant:
        if (within := _next(seconds, UTC, instant)) < minute + MINUTE:
            return within
        minute = _cron(minutes, zone, minute)
    return _next(seconds, UTC, minute - 1)


def _by_offsets(expression: str, zone: tzinfo, instant: int) -> int:
    """Return the next occurrence, searching under one UTC offset at a time.

    cronsim steps by whole hours, so it misses occurrences after the clocks change by half an hour.
    """

    def offset(second: int) -> timedelta:
        moment = clock.to_datetime(min(second * clock.SECOND, clock.LATEST))
        return moment.astimezone(zone).utcoffset() or timedelta(0)

    first = instant // clock.SECOND + 1
    here = offset(first)
    found = _next(expression, timezone(here), instant)
    # The clocks may change tonight, and be back by the time that was found.
    for last in (min(found // clock.SECOND, first + 86_400), found // clock.SECOND):
        if found < NEVER and offset(last) != here:
            change = bisect_left(range(first, last), True, key=lambda each: offset(each) != here)
            return _by_offsets(expression, zone, (first + change - 1) * clock.SECOND)
    return found


def _next(expression: str, zone: tzinfo, instant: int) -> int:
    try:
        # From within a repeated hour, cronsim may first give times that are past.
        for moment in CronSim(expression, clock.to_datetime(instant).astimezone(zone)):
            if (found := clock.instant(moment)) > instant:
                return min(found, NEVER)
    except OverflowError:
        pass  # The search has passed the end of the year 9999.
    return NEVER
