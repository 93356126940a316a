"""What follows the end of an attempt: the next call under its key, or of its schedule."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from cadence_app.core import clock
from cadence_app.dispatch import immediate
from cadence_app.dispatch.scheduler import due as scheduler
from cadence_app.storage import statements
from cadence_app.storage.attempts import AttemptResult, RecordedAttempt, record_attempt
from cadence_app.storage.connection import internal_connection


def end_attempt(
    alias: str,
    call_id: str,
    result: AttemptResult,
    submit: Callable[[Callable[[], bool]], object],
    **still: Any,
) -> RecordedAttempt | None:
    """Record an attempt that did not succeed, report it, and wake what waited for it.

    The waking is a job for `submit`, so that its failure is not taken for a failure to record.
    Returns None if the call is not running, or no longer matches `still`.
    """
    with internal_connection(alias) as using:
        recorded = record_attempt(using, call_id, result, **still)
    if recorded:
        recorded.emit()
        # A retry keeps its key, but a schedule may have occurrences to skip meanwhile.
        if recorded.slot and (recorded.due is None or recorded.recurs):
            submit(partial(wake_next, alias, {recorded.slot: recorded.recurs}))
    return recorded


def wake_next(alias: str, slots: Mapping[str, bool]) -> bool:
    """Send what waited under these slots, which map to whether each is a schedule's.

    Return False if it should be tried again.
    """
    now = clock.now()
    with internal_connection(alias) as using:
        rows = statements.release_queued(using, slots=list(slots), until=now)
    if rows:
        immediate.send_if_near(alias, now, [call_id for (call_id,) in rows])
    schedules = [slot.replace("-", "") for slot, recurs in slots.items() if recurs]
    return scheduler.arm_next(alias, schedules)
