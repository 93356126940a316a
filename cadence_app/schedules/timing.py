"""Checks the times that a schedule is given, and normalises their spelling."""

from typing import Any, NamedTuple

from django.conf import settings

from cadence_app.core import clock, validation
from cadence_app.core.errors import InvalidCall
from cadence_app.core.validation import MAX_NAME
from cadence_app.schedules import cron as expressions
from cadence_app.schedules import zones

MIN_PERIOD = clock.SECOND // 10
DAY = 86_400 * clock.SECOND
MAX_INTERVALS = 1_000_000_000


class Timing(NamedTuple):
    cron: str | None = None
    zone: str | None = None
    every: int | None = None
    intervals: int | None = None


def recurring(cron: Any, every: Any, zone: Any) -> Timing:
    if (cron is None) == (every is None):
        raise InvalidCall(
            'Give either cron, such as "0 9 * * MON", or every, a timedelta; not both.'
        )
    if cron is not None:
        if not isinstance(cron, str) or len(cron) > MAX_NAME:
            raise InvalidCall(
                f"cron is {cron!r:.80}. Give a string of at most {MAX_NAME} characters, "
                'such as "0 9 * * MON".'
            )
        name = zones.iana_name(settings.TIME_ZONE) if zone is None else zones.normalized(zone)
        return Timing(expressions.normalized(cron), name)
    period = _period("every", every, 1)
    if zone is not None and zones.iana_name(zone) != "UTC" and not period % DAY:
        raise InvalidCall(
            "every is elapsed time, so it keeps to no time of day in a zone. "
            'Leave zone out, or give cron, such as "0 9 * * *".'
        )
    return Timing(every=period)


def pulsing(cycle: Any, intervals: Any) -> Timing:
    if type(intervals) is not int or not 1 <= intervals <= MAX_INTERVALS:
        raise InvalidCall(f"intervals is {intervals!r:.80}. Give 1 to {MAX_INTERVALS:,}.")
    return Timing(every=_period("cycle", cycle, intervals), intervals=intervals)


def _period(name: str, value: Any, parts: int) -> int:
    period = validation.duration(name, value)
    if period < MIN_PERIOD * parts:
        what = f"{name} is {value}" + (f", in {parts:,} intervals" if parts > 1 else "")
        raise InvalidCall(f"{what}. Occurrences must be at least 0.1 s apart.")
    if clock.now() + period > clock.LATEST:
        raise InvalidCall(f"{name} is {value}, which reaches past the year 9999.")
    return period
