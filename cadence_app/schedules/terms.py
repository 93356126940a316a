"""Checks what a schedule is given, and works out its row. Nothing is written until all passes."""

from dataclasses import replace
from datetime import datetime, timedelta, tzinfo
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

type MissedPolicy = Literal["drop", "latest", "catch_up"]
type OverlapPolicy = Literal["skip", "queue"]


#: The default of `overdue`, which then follows the `missed` policy. None means no limit.
BY_POLICY = sentinel("BY_POLICY")


class ScheduleOptions(TypedDict, total=False):
    """The optional arguments of `schedule`, `@periodic` and `instance.delays.schedule`."""

    cron: str | None
    every: timedelta | None
    zone: str | tzinfo | None
    overdue: timedelta | None
    expires: datetime | None
    attempts: int
    backoff: timedelta
    partition: str | None
    remote: bool


class Identity(NamedTuple):
    id: str
    key: str | None
    owner: str | None = None
    name: str | None = None


class ValidatedOptions(NamedTuple):
    """A schedule's options, after every check that does not need the task."""

    timing: Timing
    missed: str
    overlap: str
    overdue_given: bool
    #: The `Delay` that each occurrence is armed from. It has no signature yet.
    call_template: Delay


def check(
    missed: Any,
    overlap: Any,
    pulse: Timing | None = None,
    /,
    *,
    cron: Any = None,
    every: Any = None,
    zone: Any = None,
    overdue: Any = BY_POLICY,
    expires: Any = None,
    **options: Any,
) -> ValidatedOptions:
    if unknown := set(options) - set(ScheduleOptions.__annotations__):
        raise TypeError(f"A schedule takes no {', '.join(sorted(unknown))}.")
    given = overdue is not BY_POLICY
    validation.overdue(overdue := overdue if given else None)
    validation.expiry(expires)
    # The calls are unchained, so the loop guard ignores whichever task stores the schedule.
    call_template = Delay(
        None, after=timedelta(0), overdue=overdue, expires=expires, unchained=True, **options
    )
    return ValidatedOptions(
        pulse or timing.recurring(cron, every, zone),
        _policy("missed", missed, Missed.values),
        _policy("overlap", overlap, Overlap.values),
        given,
        call_template,
    )


def _policy(name: str, given: Any, known: list[str]) -> str:
    normalized = str(given).strip().lower().replace("-", "_").replace(" ", "_")
    if normalized not in known:
        raise InvalidCall(f"{name} is {given!r:.80}. Give {' or '.join(map(repr, known))}.")
    return normalized


def draft(signature: Signature, identity: Identity, terms: ValidatedOptions) -> ScheduleRow:
    now, call_template = clock.now(), replace(terms.call_template, signature=signature)
    call = Drafter(call_template, now)(call_template)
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
