"""Checks what a schedule is given, and works out its row. Nothing is written until all passes."""

from dataclasses import replace
from datetime import datetime, timedelta, tzinfo
from enum import Enum
from typing import Any, Literal, NamedTuple, TypedDict

from celery.canvas import Signature

from cadence_app.calls.draft import Drafter
from cadence_app.calls.value import Delay
from cadence_app.core import clock, validation
from cadence_app.core.conf import conf
from cadence_app.core.errors import InvalidCall
from cadence_app.models.states import Missed, Overlap
from cadence_app.schedules import timing
from cadence_app.schedules.timing import Timing
from cadence_app.storage.schedule_rows import CALL_COLUMNS, ScheduleRow

MissedPolicy = Literal["drop", "latest", "catch_up"]
OverlapPolicy = Literal["skip", "queue"]


class Default(Enum):
    BY_POLICY = "by policy"


class Terms(TypedDict, total=False):
    """The optional arguments of `schedule`, `@periodic` and `instance.delays.schedule`."""

    cron: str | None
    every: timedelta | None
    zone: str | tzinfo | None
    overdue: timedelta | None
    expires: datetime | None
    attempts: int
    backoff: timedelta
    remote: bool


class Identity(NamedTuple):
    id: str
    key: str | None
    owner: str | None = None
    name: str | None = None


class Checked(NamedTuple):
    """All that can be checked without the task."""

    timing: Timing
    missed: str
    overlap: str
    overdue_given: bool
    #: With no signature yet.
    each: Delay


def check(
    missed: Any,
    overlap: Any,
    pulse: Timing | None = None,
    /,
    *,
    cron: Any = None,
    every: Any = None,
    zone: Any = None,
    overdue: Any = Default.BY_POLICY,
    expires: Any = None,
    **more: Any,
) -> Checked:
    if unknown := set(more) - set(Terms.__annotations__):
        raise TypeError(f"A schedule takes no {', '.join(sorted(unknown))}.")
    given = overdue is not Default.BY_POLICY
    validation.overdue(overdue := overdue if given else None)
    validation.expiry(expires)
    # On a fresh trail, whoever stores it.
    each = Delay(None, after=timedelta(0), overdue=overdue, expires=expires, unchained=True, **more)
    return Checked(
        pulse or timing.recurring(cron, every, zone),
        _policy("missed", missed, Missed.values),
        _policy("overlap", overlap, Overlap.values),
        given,
        each,
    )


def _policy(name: str, given: Any, known: list[str]) -> str:
    typed = str(given).strip().lower().replace("-", "_").replace(" ", "_")
    if typed not in known:
        raise InvalidCall(f"{name} is {given!r:.80}. Give {' or '.join(map(repr, known))}.")
    return typed


def draft(signature: Signature, identity: Identity, terms: Checked) -> ScheduleRow:
    now, each = clock.now(), replace(terms.each, signature=signature)
    call = Drafter(each, now)(each)
    return ScheduleRow(
        **identity._asdict(),
        **terms.timing._asdict(),
        **{name: call[name] for name in CALL_COLUMNS},
        region=conf().region,
        missed=terms.missed,
        overlap=terms.overlap,
        overdue_given=terms.overdue_given,
        created_at=now,
    )
