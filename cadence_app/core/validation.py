"""Checks the names, times and durations that callers give. Times become microseconds."""

from datetime import datetime, timedelta
from typing import Any

from cadence_app.core import clock
from cadence_app.core.errors import InvalidCall

#: The most characters in a key, a name, an owner, a task name or a queue name.
MAX_NAME = 255
#: The longest duration, about 30,000 years. It exceeds any lateness, and adding it to any instant
#: still fits in 64 bits.
LONGEST = 10**18


def name(what: str, value: Any) -> str:
    """Return a key, a name or an owner as text that every database stores unchanged."""
    if not isinstance(value, str):
        raise InvalidCall(f"The {what} is {value!r:.80}. Give a string.")
    if not 0 < len(value) <= MAX_NAME:
        raise InvalidCall(f"The {what} has {len(value):,} characters. Give 1 to {MAX_NAME}.")
    if not value.isprintable() and (
        "\0" in value or value.encode(errors="replace").decode() != value
    ):
        raise InvalidCall(f"The {what} {value!r} has a NUL or a lone surrogate. Remove it.")
    # This gives the plain text of a subclass, such as a `TextChoices` member.
    return str.__str__(value)


def elapsed(what: str, value: Any) -> int:
    if not isinstance(value, timedelta):
        example = f"seconds={value}" if type(value) in (int, float) else "minutes=10"
        raise InvalidCall(f"{what} is {value!r:.80}. Give a timedelta: timedelta({example}).")
    return clock.span(value)


def duration(what: str, value: Any) -> int:
    span = elapsed(what, value)
    if span < 0:
        raise InvalidCall(f"{what} is negative ({value}). Give zero or more.")
    return min(span, LONGEST)


def moment(what: str, value: Any) -> int:
    if not isinstance(value, datetime):
        raise InvalidCall(f"{what} is {value!r:.80}. Give an aware datetime.")
    if value.utcoffset() is None:
        raise InvalidCall(
            f"{what} is the naive time {value}, which could mean several instants. "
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
    """Return `overdue` in microseconds.

    Zero means "on time" and becomes one second, because no call starts instantly.
    """
    return None if value is None else duration("overdue", value) or clock.SECOND


def expiry(value: Any) -> int | None:
    if value is None:
        return None
    return max(clock.EARLIEST, min(moment("expires", value), clock.LATEST))
