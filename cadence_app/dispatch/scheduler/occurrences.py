"""Arms the next occurrence of schedules, in the transaction that moves them on.

A schedule has at most one call that is waiting or running. The next is armed when that has ended:
by the worker that ran it, if it is near, and otherwise by a sweep.
"""

import logging
from collections.abc import Sequence
from functools import partial
from operator import attrgetter

from django.db import connections
from uuid_utils import uuid7

from cadence_app.core import clock, events
from cadence_app.core.conf import conf
from cadence_app.core.recurrence import Interval
from cadence_app.dispatch.scheduler import sync
from cadence_app.dispatch.scheduler.plan import CATCH_UP, DROP, SKIP, LastRun, NotRun, Plan
from cadence_app.models import State
from cadence_app.models.states import Lane
from cadence_app.storage import schedule_rows, statements, transitions
from cadence_app.storage.backends import Connection, get_backend
from cadence_app.storage.compiled import Row
from cadence_app.storage.connection import internal_connection
from cadence_app.storage.inserts import NewCall, new_call
from cadence_app.storage.schedule_rows import LiveCall, ScheduleRow

log = logging.getLogger("cadence_app.schedules.advance")

WAITING_LANE, RUNNING_LANE = Lane.WAITING.value, Lane.RUNNING.value
RAN = (State.DONE, State.FAILED, State.REFUSED)
MOVED = ("next_at", "wake_at", "last_id", "busy_since")
SUPERSEDED = "SUPERSEDED: the next occurrence comes first."
#: A schedule that cannot go on is looked at less often, as the end of its call wakes it.
LONGEST_PAUSE = 60 * clock.SECOND

_WAITING_CALL = new_call(state=State.PENDING.value, lane=WAITING_LANE)
_INHERITED = (*schedule_rows.CALL_COLUMNS, "key", "owner", "name", "region")
_inherited = attrgetter(*_INHERITED)


def advance(alias: str, ids: Sequence[str], until: int) -> list[Batch]:
    """Arm what is due by `until`. Schedules that another transaction holds are in no batch."""
    batches: list[Batch] = []
    try:
        with internal_connection(alias) as using:
            batches.extend(
                schedule_rows.for_unlocked(connections[using], ids, partial(Batch, until))
            )
    finally:
        for batch in batches:
            batch.report(alias)
    return batches


def is_due(row: ScheduleRow, until: int) -> bool:
    when = row.next_at or (row.wake_at and row.expires_at)
    return when is not None and when <= until and row.region in conf().regions


class Batch:
    """One transaction's work, on schedules that are locked."""

    def __init__(self, until: int, connection: Connection, locked: list[ScheduleRow]) -> None:
        self.connection, self.until, self.now = connection, until, clock.now()
        self.locked = len(locked)
        self.armed: list[NewCall] = []
        self._records: list[NewCall] = []
        self._dropped: list[Row] = []
        self._superseded: list[Row] = []
        self._moves: list[Row] = []
        self._ended: list[ScheduleRow] = []
        self._gone: set[str] = set()
        due = [row for row in locked if is_due(row, until) and sync.may_arm(row, self.now)]
        #: The number that are still due, and are left to a process with other code.
        self.left = sum(is_due(row, until) for row in locked) - len(due)
        if due:
            self._work(due)

    def _work(self, rows: list[ScheduleRow]) -> None:
        connection, ids = self.connection, [row.id for row in rows]
        backend = get_backend(connection)
        backend.hold_keys(connection, ids, wait=False)
        live = self._end_stale_calls(schedule_rows.live(connection, ids), rows)
        runs, busy = self._runs(rows, live), {call.slot for call in live}
        for row in rows:
            try:
                self._move_on(row, Plan(row, runs.get(row.id), self.now), row.id not in busy)
            except (LookupError, ValueError) as error:  # This host may lack its time zone.
                log.error("The schedule %r cannot go on: %r", row.label, error)
                later = self.until + LONGEST_PAUSE
                self._moves.append((row.id, row.next_at, later, row.last_id, row.busy_since))
        if calls := self.armed + self._records:
            backend.insert_many(connection, calls, None, None)
        if self._moves:
            backend.rows.write(connection, schedule_rows.TABLE, MOVED, self._moves)
        schedule_rows.write(connection, self._ended, schedule_rows.STATUS_COLUMNS)

    def _end_stale_calls(self, live: list[LiveCall], rows: list[ScheduleRow]) -> list[LiveCall]:
        """End the waiting calls that should not hold up the next, and return what is still live."""
        if not (waiting := [call for call in live if call.lane == WAITING_LANE]):
            return live
        using, now = self.connection.alias, self.now
        if late := [call.id for call in waiting if call.due_at < now]:
            self._dropped = statements.drop(using, now=now, ids=late)
        next_due = {row.id: row.next_at for row in rows if row.missed != CATCH_UP}
        for call in waiting:
            # A first start that is merely late is left to `overdue`.
            soonest = max(call.due_at, now) if call.attempt else call.due_at
            if (due := next_due.get(call.slot)) and soonest >= due:
                which = {"since": min(due, call.due_at), "reason": SUPERSEDED, "ids": [call.id]}
                self._superseded += statements.supersede(using, now=now, **which)
        self._gone = {row[0].replace("-", "") for row in self._dropped + self._superseded}
        return [call for call in live if call.id not in self._gone]

    def _runs(self, rows: list[ScheduleRow], live: list[LiveCall]) -> dict[str, LastRun]:
        """Return the last run of each schedule whose next occurrence may have fallen due in it.

        A run whose worker fell silent is left out: nobody knows how long it lasted.
        """
        runs, now = {}, self.now
        late = [row for row in rows if row.next_at and row.next_at <= now and row.last_id]
        if ids := [str(row.last_id) for row in late if row.overlap == SKIP or row.missed == DROP]:
            names = ("slot", "id", "state", "suspect", "armed_at", "started_at", "finished_at")
            found = get_backend(self.connection).rows.read(
                self.connection, schedule_rows.CALLS, names, ids
            )
            for slot, call_id, state, suspect, *times in found:
                if state in RAN and all(times) and not suspect and call_id not in self._gone:
                    runs[slot] = LastRun(*times)
        for call in live:
            if call.lane == RUNNING_LANE and not call.suspect:
                runs[call.slot] = LastRun(
                    call.armed_at, call.started_at, min(now + 1, call.wake_at)
                )
        return runs

    def _move_on(self, row: ScheduleRow, plan: Plan, is_free: bool) -> None:
        last_id, now = row.last_id, self.now
        if is_free and (due := plan.take(self.until)) is not None:
            self.armed.append(new := _occurrence(row, plan, due, now))
            last_id = new["id"]
        if plan.not_run:
            self._records += [_record(row, plan, each, now) for each in plan.not_run]
        if plan.end <= now:
            self._ended.append(row.ended(now, schedule_rows.EXPIRED))
            return
        next_at, wake_at = row.upcoming(plan.due)
        if wake_at is not None and wake_at <= self.until:
            # It wakes beyond this sweep's reach, and at first within the next one's.
            wake_at = self.until + 1 + min(max(now - wake_at, 0) // 4, LONGEST_PAUSE)
        self._moves.append((row.id, next_at, wake_at, last_id, plan.busy_since))

    def report(self, alias: str) -> None:
        events.dropped(alias, self._dropped, self.now)
        events.ended("failed", alias, self._superseded, SUPERSEDED)
        for new in self._records:
            about = new["id"], new["task"], new["due_at"], 0
            events.ended(new["state"], alias, [about], new["reason"])


def _occurrence(row: ScheduleRow, plan: Plan, due: int, now: int) -> NewCall:
    new = _WAITING_CALL.copy()
    new.update(zip(_INHERITED, _inherited(row), strict=True))
    new["id"], new["remote"], new["armed_at"] = uuid7().hex, bool(row.remote), now
    new["slot"] = new["schedule_id"] = row.id
    new["due_at"] = new["wake_at"] = new["occurs_at"] = due
    new["overdue"] = plan.overdue(due)
    if row.intervals and isinstance(plan.recurrence, Interval):
        part = plan.recurrence.number(due) % row.intervals
        payload = f'[[],{{"n":{row.intervals},"i":{part}}}]'
        # A pulse expires with its part of the cycle, so that not even a retry starts in another.
        new |= {"payload": payload, "size": len(payload), "expires_at": plan.due - 1}
    return new


def _record(row: ScheduleRow, plan: Plan, not_run: NotRun, now: int) -> NewCall:
    """Return a finished call that stands for occurrences which will not run."""
    new = _occurrence(row, plan, not_run.due, now) | transitions.finished(not_run.state, now)
    new |= {"reason": not_run.reason, "overdue": row.overdue, "expires_at": row.expires_at}
    if not_run.state == State.SKIPPED:  # It cannot be replayed, so it needs no arguments.
        new |= {"payload": "[[],{}]", "size": 7}
    return new
