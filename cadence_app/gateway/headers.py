"""Parses the `delayd-*` headers or attributes in which a client says what it wants."""

import re
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from typing import Any, NamedTuple

from cadence_app.core import clock
from cadence_app.gateway.errors import Malformed
from cadence_app.gateway.stored_message import to_text

PREFIX = "delayd-"
DELAY, TARGET, KEY = "delayd-delay", "delayd-target", "delayd-key"
AT, OVERDUE = "delayd-at", "delayd-overdue"
ROUTING_KEY, CANCEL = "delayd-routing-key", "delayd-cancel"

MILLISECOND = 1000
NUMBER = re.compile(r"[+-]?[0-9]{1,40}(\.[0-9]{0,40})?([eE][+-]?[0-9]{1,2})?")
#: As milliseconds since the epoch this is in 1973, so anything less was meant as seconds.
EARLIEST_AT = 10**11
BOOLEANS = {"true": True, "1": True, "yes": True, "false": False, "0": False, "no": False}


class Cancel(NamedTuple):
    key: str


class Send(NamedTuple):
    target: str
    due: int
    key: str | None
    routing_key: str | None
    overdue: timedelta | None


def parse(headers: Mapping[str, Any], received: int) -> Send | Cancel:
    """Raise `Malformed` for a bad header. A null header counts as absent, as does an empty key."""
    headers = {
        name: to_text(each) if isinstance(each, bytes) else each for name, each in headers.items()
    }
    key = _text(headers, KEY) or None
    if _is_cancel(headers.get(CANCEL)):
        if key is None:
            raise Malformed(f"{CANCEL} needs {KEY}, to say which message.")
        return Cancel(key)
    due = _due(headers, received)
    if (target := _text(headers, TARGET)) is None:
        raise Malformed(f"{TARGET} is missing. Give the name of the exchange, or the SQS queue.")
    return Send(
        target, due, key, _text(headers, ROUTING_KEY) or None, _overdue(headers.get(OVERDUE))
    )


def _due(headers: Mapping[str, Any], received: int) -> int:
    delay, at = headers.get(DELAY), headers.get(AT)
    if delay is None and at is None:
        raise Malformed(f"{DELAY} is missing. Give a whole number of milliseconds.")
    if at is None:
        due = received + max(_milliseconds(DELAY, delay), 0) * MILLISECOND
    elif delay is None:
        due = _instant(at)
    else:
        raise Malformed(f"It has both {DELAY} and {AT}. Give one.")
    if not clock.EARLIEST <= due <= clock.LATEST:
        name = DELAY if at is None else AT
        raise Malformed(f"{name} is {headers[name]!r:.80}, which is not in the years 1 to 9999.")
    return due


def _whole_number(value: Any) -> int | None:
    if type(value) is int:
        return value
    if NUMBER.fullmatch(text := str(value).strip()) and (number := Decimal(text)) == int(number):
        return int(number)
    return None


def _milliseconds(name: str, value: Any) -> int:
    if (number := _whole_number(value)) is None:
        raise Malformed(f"{name} is {value!r:.80}. Give a whole number of milliseconds, as 1500.")
    return number


def _instant(value: Any) -> int:
    if isinstance(value, datetime):  # This is AMQP's own timestamp type.
        return clock.instant(value.replace(tzinfo=UTC))
    if (number := _whole_number(value)) is not None and number >= EARLIEST_AT:
        return number * MILLISECOND
    with suppress(AttributeError, TypeError, ValueError):
        if (moment := datetime.fromisoformat(value.strip().upper())).tzinfo:
            return clock.instant(moment)
    raise Malformed(
        f"{AT} is {value!r:.80}. Give milliseconds, not seconds, since 1970, "
        "or a time with its zone, as 2030-01-31T09:00:00Z."
    )


def _overdue(value: Any) -> timedelta | None:
    if value is None:
        return None
    if (number := _milliseconds(OVERDUE, value)) < 0:
        raise Malformed(f"{OVERDUE} is {number}. Give zero or more milliseconds.")
    return clock.to_timedelta(min(number * MILLISECOND, clock.LATEST))


def _text(headers: Mapping[str, Any], name: str) -> str | None:
    value = headers.get(name)
    if value is None or isinstance(value, str):
        return value
    if type(value) is int:
        return str(value)
    raise Malformed(f"{name} is {value!r:.80}. Give a string.")


def _is_cancel(value: Any) -> bool:
    if value is None:
        return False
    if (answer := BOOLEANS.get(str(value).strip().lower())) is None:
        raise Malformed(f"{CANCEL} is {value!r:.80}. Give true, and the key as {KEY}.")
    return answer
