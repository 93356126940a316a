"""Checks the times that a schedule is given, and normalises their spelling."""

import re
from difflib import get_close_matches
from functools import cache, lru_cache
from typing import Any, NamedTuple
from zoneinfo import ZoneInfo, available_timezones

from cronsim import CronSim, CronSimError
from django.conf import settings

from cadence_app.core import clock, validation
from cadence_app.core.errors import InvalidCall
from cadence_app.core.recurrence import NEVER, Cron
from cadence_app.core.validation import MAX_NAME

MIN_PERIOD = clock.SECOND // 10
DAY = 86_400 * clock.SECOND
MAX_INTERVALS = 1_000_000_000
NICKNAMES = {
    "@HOURLY": "0 * * * *",
    "@DAILY": "0 0 * * *",
    "@MIDNIGHT": "0 0 * * *",
    "@WEEKLY": "0 0 * * 0",
    "@MONTHLY": "0 0 1 * *",
    "@YEARLY": "0 0 1 1 *",
    "@ANNUALLY": "0 0 1 1 *",
}
#: For each cron field, how many values it has, and how an error describes them.
FIELDS = {
    "second": (60, "0-59"),
    "minute": (60, "0-59"),
    "hour": (24, "0-23"),
    "day-of-month": (31, "1-31, a day that one of the months has"),
    "month": (12, "1-12 or JAN-DEC"),
    "day-of-week": (7, "0-7 or SUN-SAT"),
}
FULL_NAME = re.compile(
    r"\b((MON|TUES|WEDNES|THURS|FRI|SATUR|SUN)DAY|JANUARY|FEBRUARY|MARCH|APRIL|JUNE|JULY|AUGUST"
    r"|SEPTEMBER|OCTOBER|NOVEMBER|DECEMBER)\b"
)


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
        return Timing(_expression(cron), _zone(settings.TIME_ZONE if zone is None else zone))
    period = _period("every", every, 1)
    if zone is not None and _zone(zone) != "UTC" and not period % DAY:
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


@lru_cache(maxsize=1024)
def _expression(given: str) -> str:
    # People end a week on Sunday, put spaces after commas, and paste from word processors.
    text = re.sub(r"\s*,\s*", ",", " ".join(given.upper().split())).replace("\N{EN DASH}", "-")
    text = FULL_NAME.sub(lambda name: name[0][:3], NICKNAMES.get(text, text))
    # Quartz writes "?" for "any". It is not accepted with a numeric day of the week, because Quartz
    # numbers the days differently from cron.
    if not re.search(r"\d\S*$", text):
        text = text.replace("?", "*")
    text = re.sub(r"(?<!SUN)-SUN\b", "-7", text)
    if len(text.split()) not in (5, 6):
        nicknames = ", ".join(NICKNAMES).lower()
        raise InvalidCall(
            f"cron is {given!r}. Give five fields (minute, hour, day of month, month, day of "
            f"week), or six with the seconds first, or one of {nicknames}."
        )
    fields = dict(zip(reversed(FIELDS), reversed(text.split()), strict=False))
    try:
        CronSim(text, clock.EPOCH)
    except CronSimError as error:
        name = str(error).removeprefix("Bad ")
        raise InvalidCall(
            f"cron is {given!r}, whose {name} field cannot be {fields[name]!r}. Give "
            f"{FIELDS[name][1]}, or *, a list (1,15), a step (*/2) or a range from low to high."
        ) from None
    for name, value in fields.items():
        if any(int(step) > FIELDS[name][0] for step in re.findall(r"/(\d+)", value)):
            raise InvalidCall(
                f"cron is {given!r}, whose {name} field has a step longer than its range, which "
                "cron would start again from. Give every=timedelta(...) in its place."
            )
    if Cron(text, "UTC").after(0) == NEVER:
        raise InvalidCall(f"cron is {given!r}, whose day-of-month and day-of-week never meet.")
    return text


def _zone(given: Any) -> str:
    name = given.key if isinstance(given, ZoneInfo) else str(given)
    normalized = name.strip().replace(" ", "_").lower()[:MAX_NAME]
    if normalized not in _zones():
        likely = get_close_matches(normalized, _zones(), n=1, cutoff=0.8)
        hint = f"Did you mean {_zones()[likely[0]]!r}?" if likely else 'Give one as "Europe/Paris".'
        raise InvalidCall(f"zone is {given!r:.80}, which is not an IANA time zone. {hint}")
    return _zones()[normalized]


@cache
def _zones() -> dict[str, str]:
    # "localtime" would mean another zone on each host.
    return {name.lower(): name for name in available_timezones() - {"localtime"}}
