"""Records an attempt that did not simply succeed, and decides whether there is another."""

import json
import random
from collections.abc import Mapping
from typing import Any, NamedTuple

from django.db import OperationalError, connections

from cadence_app.celeryapp.payload import LIFETIME
from cadence_app.core import clock, events
from cadence_app.models.call import DelayedCall
from cadence_app.models.states import Lane, State
from cadence_app.signals import Outcome
from cadence_app.storage import rounds, schedule_rows, statements, transitions
from cadence_app.storage.backends import Connection, get_backend, project_alias

LONGEST_WAIT = 3600 * clock.SECOND
HISTORY = 20
MAX_REASON = 1000
MAX_TRACEBACK = 20_000
REPLACED = "REPLACED: a newer call under its key came before it was known to have begun."


class AttemptResult(NamedTuple):
    #: `PENDING` asks for another attempt, if the call may have one.
    state: State
    reason: str
    traceback: str | None = None
    #: True if the whole run ended this way. If the run was a batch, no single call is to blame yet.
    whole_run: bool = True
    longest_wait: int = LONGEST_WAIT
    #: The due time that the task's own `retry()` asked for, which overrides `attempts` and
    #: `backoff`.
    due: int | None = None
    columns: Mapping[str, Any] = {}
    #: Options that override the call's own, in JSON.
    options: str | None = None
    #: The exception with which the attempt ended, if it did. Only its text is stored.
    error: BaseException | None = None
    #: True if Celery needs no report from a sweep, should this attempt be the last.
    reported: bool = False
    #: How long sweeps leave that report to the worker, which is about to make it.
    report_within: int = 0
    #: True if the attempt's process is gone, so that nobody knows whether its task was called.
    lost: bool = False


class RecordedAttempt(NamedTuple):
    state: State
    slot: str | None
    due: int | None
    recurs: bool
    outcome: Outcome
    traceback: str | None

    def emit(self) -> None:
        # Celery logs the traceback of a last attempt only.
        events.emit(self.outcome, traceback=self.traceback if self.due is not None else None)


def storable(text: str, limit: int) -> str:
    """Return text that every database accepts, with its middle cut out if it is too long."""
    if len(text) > limit:
        text = f"{text[: limit // 2]} … {text[-limit // 2 :]}"
    return text.encode(errors="backslashreplace").decode().replace("\0", "\\x00")


def record_attempt(
    using: str, call_id: str, result: AttemptResult, **conditions: Any
) -> RecordedAttempt | None:
    """End the call's attempt, if the call is running and matches `conditions`.

    A database error means "try again": another transaction may hold the row or its key.
    """
    calls, connection = DelayedCall.objects.using(using), connections[using]
    backend = get_backend(connection)
    with backend.nowait(connection):
        row = calls.filter(transitions.IS_RUNNING, pk=call_id, **conditions).defer(
            "payload", "traceback"
        )
        call = row.select_for_update(**backend.nowait_options).first()
        if call is None:
            return None
        now, reason = clock.now(), storable(result.reason, MAX_REASON)
        traceback = result.traceback and storable(result.traceback, MAX_TRACEBACK)
        counted = result.state in (State.PENDING, State.FAILED) and result.due is None
        # When a whole batch ends for good, one call may be the cause, so each is tried alone first.
        isolate = call.shared and result.whole_run and result.state in (State.FAILED, State.REFUSED)
        failures = call.failures + (counted or isolate)
        state = State.PENDING if isolate and failures < call.max_attempts else result.state
        retry_at = result.due or now + _wait(call.backoff, failures, result.longest_wait)
        # Such a call never fails, as the fault may be another's in its slice.
        unbegun = bool(result.lost and call.sliced and call.attempt == 1)
        if unbegun:
            retry_at = clock.instant(call.due_at)  # So `overdue` counts from the same time.
        lane = None
        if state == State.PENDING and not (counted and failures >= call.max_attempts):
            lane = _lane_for_retry(connection, call, retry_at, unbegun)
        if unbegun and lane is None and state == State.PENDING:
            state = State.DROPPED if call.schedule_id else State.CANCELLED
            reason, failures = REPLACED, call.failures
        # A call is cancelled here only if its task was never called, which is no attempt.
        attempt = call.attempt - (state == State.CANCELLED)
        history = _history(call, now, reason) if attempt == call.attempt else call.history
        values = {"ids": [call_id], "version": call.version, "halted": call.halted}
        values |= {"wake_at": clock.instant(call.wake_at), "history": history}
        values |= {"reason": reason, "traceback": traceback, "failures": failures}
        due = None
        if lane is not None:
            due = retry_at
            retry = statements.retry if lane == Lane.WAITING else statements.retry_in_lane
            values["sliced"] = unbegun or None
            written = retry(using, due=due, lane=lane, **values, **_for_next_attempt(call, result))
        else:
            state = State.FAILED if state == State.PENDING else state
            if state in (State.REFUSED, State.CANCELLED) and call.schedule_id:
                # The schedule ends first, because on MongoDB a crash can come between the writes.
                why = f"Refused: {reason}" if state == State.REFUSED else reason
                schedule_rows.end_for_call(connection, call.schedule_id.hex, call.id.hex, why)
            values |= {"state": state.value, "now": now, "attempt": attempt}
            values["report_at"] = now + result.report_within
            reported = result.reported or state == State.DONE
            give_up = statements.give_up if reported else statements.give_up_unreported
            written = give_up(using, **values)
        if not written:
            raise OperationalError("The call changed while its attempt was being recorded.")
    slot, recurs = str(call.slot) if call.slot else None, call.schedule_id is not None
    outcome = Outcome(
        kind=state.value if due is None else "retrying",
        id=call.id,
        task=call.task,
        using=project_alias(using),
        due_at=call.due_at,
        attempt=attempt,
        lateness=call.started_at - call.due_at,
        duration=clock.to_datetime(now) - call.started_at,
        reason=reason,
        retry_at=None if due is None else clock.to_datetime(due),
    )
    return RecordedAttempt(state, slot, due, recurs, outcome, traceback)


def _lane_for_retry(
    connection: Connection, call: DelayedCall, retry_at: int, unbegun: bool
) -> int | None:
    """Return the lane of a retry, or None if the call was cancelled or another takes its place."""
    if call.halted and not unbegun:  # Its caller was told that it was too late to cancel.
        return None
    if call.slot is None:
        return Lane.WAITING
    if call.schedule_id and schedule_rows.next_is_due_by(connection, call.slot.hex, retry_at):
        return None
    get_backend(connection).hold_keys(connection, [call.slot.hex], wait=False)
    return rounds.lane_for(connection.alias, call.slot)


def _for_next_attempt(call: DelayedCall, result: AttemptResult) -> dict[str, Any]:
    """Return the columns that change for the next attempt. None leaves a column as it is."""
    columns = dict.fromkeys(transitions.RETRIED) | dict(result.columns)
    options = json.loads(call.options or "{}")
    if result.options:
        columns["options"] = json.dumps(options | json.loads(result.options))
    # The task's `expires` counts from the first due time, unless `retry()` has given another.
    if LIFETIME in options and not (columns["retry_expires_at"] or call.retry_expires_at):
        end = clock.instant(call.due_at) + options[LIFETIME]
        columns["retry_expires_at"] = min(end, clock.LATEST)
    return columns


def _wait(backoff: Any, failures: int, longest: int) -> int:
    """Return the wait before the next attempt, which doubles with each failure.

    Up to a quarter is added at random, so that calls which failed together do not retry together.
    """
    first = clock.span(backoff)
    if longest == LONGEST_WAIT:
        # A backoff near or over an hour is deliberate, so it raises the cap, with room to spread.
        longest = max(longest, int(first * 1.25))
    shortest = min(first << min(max(failures - 1, 0), 40), longest / 1.25)
    return round(shortest * random.uniform(1, 1.25))


def _history(call: DelayedCall, now: int, reason: str) -> str:
    entry = {
        "attempt": call.attempt,
        "started_at": call.started_at.isoformat(),
        "ended_at": clock.to_datetime(now).isoformat(),
        "worker": call.worker,
        "reason": reason,
    }
    return json.dumps([*json.loads(call.history or "[]"), entry][-HISTORY:])
