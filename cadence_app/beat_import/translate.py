"""Turns a row into the call that does what beat would have done."""

from datetime import datetime
from typing import Any
from zoneinfo import ZoneInfo

from celery.canvas import Signature
from kombu.utils import json

from cadence_app.beat_import.policy import Policy, matches_any
from cadence_app.beat_import.rows import Row
from cadence_app.calls.draft import Drafter
from cadence_app.calls.value import Delay
from cadence_app.celeryapp import registry
from cadence_app.core import clock
from cadence_app.core.errors import InvalidCall

ROUTING = ("queue", "exchange", "routing_key")
EXAMPLES: dict[type, str] = {list: '[7, "text"]', dict: '{"name": "text"}'}


def instant(moment: datetime, zone: str) -> int:
    return clock.instant(moment if moment.tzinfo else moment.replace(tzinfo=ZoneInfo(zone)))


def due(row: Row, zone: str) -> int:
    return max(instant(each, zone) for each in (row.clocked_time, row.start_time) if each)


def translate(row: Row, policy: Policy, **headers: str) -> Delay:
    """Return the row's call. It is validated here, so that one bad row cannot fail its batch."""
    remote = matches_any(row.task, policy.remote)
    if not remote and registry.find(registry.current_name(row.task)) is None:
        raise InvalidCall(
            "This project has no such task. If it is another service's, name it with --remote."
        )
    options = {name: value for name in ROUTING if (value := getattr(row, name))}
    if row.priority is not None:
        options["priority"] = row.priority
    # django-celery-results stores this header, and tasks use it to find their own row.
    options["headers"] = _json(row, "headers", dict) | {"periodic_task_name": row.name, **headers}
    limits = [] if policy.overdue is None else [policy.overdue]
    if row.expire_seconds and not row.expires:
        limits.append(row.expire_seconds * clock.SECOND)
    delay = Delay(
        Signature(row.task, _json(row, "args", list), _json(row, "kwargs", dict), options),
        at=_storable(due(row, policy.zone)),
        expires=row.expires and _storable(min(instant(row.expires, policy.zone), clock.LATEST)),
        overdue=clock.to_timedelta(min(limits)) if limits else None,
        key=row.key,
        attempts=policy.attempts,
        remote=remote,
        unchained=True,
    )
    now = clock.now()
    Drafter(delay, now)(delay)
    return delay


def _storable(moment: int) -> datetime:
    if not clock.EARLIEST <= moment <= clock.LATEST:
        raise InvalidCall("Its time must lie between 2 January of the year 1 and 30 December 9999.")
    return clock.to_datetime(moment)


def _json(row: Row, field: str, kind: type) -> Any:
    """Decode one of the row's JSON fields. Errors do not quote it, as it may be personal."""
    try:
        value = json.loads((getattr(row, field) or "").strip() or "null")
    except Exception as error:  # A typed value's decoder can raise anything.
        raise InvalidCall(
            f"Its {field} are not Celery's JSON, so beat cannot send it either. "
            f"Write them as {EXAMPLES[kind]}, with double quotes."
        ) from error
    if not value:  # Beat takes null, "{}" for args, and "[]" for kwargs as empty.
        return kind()
    if not isinstance(value, kind):
        raise InvalidCall(
            f"Its {field} are a JSON {type(value).__name__}. Write them as {EXAMPLES[kind]}."
        )
    return value
