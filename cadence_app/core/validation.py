"""Checks the times and durations that callers give, and turns them into microseconds."""

from datetime import datetime, timedelta
from typing import Any

from cadence_app.core import clock
from cadence_app.core.errors import InvalidCall

#: About 30,000 years: longer than any lateness, and safe to add to any instant in 64 bits.
LONGEST = 10**18


def elapsed(name: str, value: Any) -> int:
    if not isinstance(value, timedelta):
        example = f"seconds={value}" if type(value) in (int, float) else "minutes=10"
        raise InvalidCall(f"{name} is {value!r:.80}. Give a timedelta: timedelta({example}).")
    return clock.span(value)


def duration(name: str, value: Any) -> int:
    span = elapsed(name, value)
    if span < 0:
        raise InvalidCall(f"{name} is negative ({value}). Give zero or more.")
    return min(span, LONGEST)


def moment(name: str, value: Any) -> int:
    if not isinstance(value, datetime):
        raise InvalidCall(f"{name} is {value!r:.80}. Give an aware datetime.")
    if value.utcoffset() is None:
        raise InvalidCall(
            f"{name} is the naive time {value}, which could mean several instants. "
            "Give it a zone, as django.utils.timezone.make_aware() does."
        )
    return clock.instant(value)


def due(after: Any, at: Any, now: int) -> int:
    if (after is None) == (at is None):
        end = "." if after is None else "; not both."
        raise InvalidCall(f"Give either after, a timedelta, or at, an aware datetime{end}")
    instant = moment("at", at) if after is None else now + elapsed("after", after)
    if not clock.EARLIEST <= instant <= clock.LATEST:
        raise InvalidCall("The due time must lie between the years 1 and 9999.")
    return instant


def overdue(value: Any) -> int | None:
    """Zero means on time, and nothing starts in no time at all."""
    return None if value is None else duration("overdue", value) or clock.SECOND


def expiry(value: Any) -> int | None:
    if value is None:
        return None
    return max(clock.EARLIEST, min(moment("expires", value), clock.LATEST))
