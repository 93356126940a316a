"""Every way in which a schedule can change, except the sweep's advancing it.

Whoever changes a schedule, or arms one of its occurrences, first locks its row. So each function
here runs within a transaction.

    active ⇄ paused          active or paused ─▶ ended ─▶ active, when it is scheduled again
"""

import json
import logging
from collections.abc import Callable, Iterator, Sequence
from operator import attrgetter
from typing import Any, NamedTuple

from django.db import Error, OperationalError

from cadence_app.core import clock
from cadence_app.core.recurrence import NEVER, Recurrence, Succession, recurrence_of
from cadence_app.models import Schedule
from cadence_app.models.call import StoredSignature
from cadence_app.models.states import Lane, Missed, Overlap, ScheduleState
from cadence_app.storage import cancels, statements
from cadence_app.storage.backends import Connection, get_backend

log = logging.getLogger("cadence_app.models.series")

TABLE, CALLS = "cadence_app_schedule", "cadence_app_delayedcall"
#: From 1000 ids on, MariaDB may read and lock other rows too.
BATCH = 999
ACTIVE, PAUSED, ENDED = ScheduleState.values
EXPIRED = "It expired."


class ScheduleRow(NamedTuple):
    """A schedule's columns, as the database has them."""

    id: str
    key: str | None
    owner: str | None
    name: str | None
    region: int
    # The definition, which the schedule's caller gave.
    task: str
    queue: str
    payload: str
    size: int
    shape: str
    options: str | None
    remote: bool
    cron: str | None
    zone: str | None
    every: int | None
    intervals: int | None
    expires_at: int | None
    missed: str
    overlap: str
    overdue: int | None
    overdue_given: bool
    max_attempts: int
    backoff: int
    tenant: str | None
    partition: str | None
    # The schedule's status.
    created_at: int
    context: str | None = None
    anchor: int | None = None
    #: A JSON list of `[until, cron, zone, anchor, every]`, oldest first: the times that it had
    #: until each change, if occurrences were due and had not run.
    former_times: str | None = None
    state: str = ACTIVE
    reason: str | None = None
    next_at: int | None = None
    wake_at: int | None = None
    last_id: str | None = None
    busy_since: int | None = None
    revision: int = 0
    ended_at: int | None = None
    declared_at: int | None = None
    seen_at: int | None = None

    @property
    def label(self) -> str:
        return self.key or f"{self.name} of {self.owner}"

    def recurrence(self) -> Recurrence:
        recurrence = recurrence_of(self.cron, self.zone, self.anchor, self.every, self.intervals)
        if self.former_times:
            for until, cron, zone, anchor, every in reversed(json.loads(self.former_times)):
                former = recurrence_of(cron, zone, anchor, every, None)
                recurrence = Succession(former, until, recurrence)
        return recurrence

    def upcoming(self, due: int) -> tuple[int | None, int | None]:
        """Return `next_at` and `wake_at` for an occurrence at `due`.

        If no occurrence is left, `wake_at` is the expiry, so that the sweep ends the schedule then.
        """
        if due < (NEVER if self.expires_at is None else self.expires_at):
            return due, due
        return None, self.expires_at

    def starting(self, due: int) -> ScheduleRow:
        next_at, wake_at = self.upcoming(due if self.state == ACTIVE else NEVER)
        return self._replace(next_at=next_at, wake_at=wake_at, busy_since=None)

    def ended(self, now: int, reason: str) -> ScheduleRow:
        gone: dict[str, Any] = dict.fromkeys(("next_at", "wake_at", "busy_since", "seen_at"))
        return self._replace(state=ENDED, reason=reason, ended_at=now, **gone)


class LiveCall(NamedTuple):
    """A call of a schedule that is waiting or running."""

    slot: str
    id: str
    lane: int
    attempt: int
    due_at: int
    occurs_at: int
    armed_at: int
    started_at: int
    wake_at: int
    suspect: bool


#: The columns that a schedule passes on to each of its calls.
CALL_COLUMNS = (
    *(field.name for field in StoredSignature._meta.fields),
    *("overdue", "expires_at", "max_attempts", "backoff"),
)
DEFINITION_COLUMNS = ScheduleRow._fields[
    ScheduleRow._fields.index("task") : ScheduleRow._fields.index("created_at")
]
STATUS_COLUMNS = ("state", "reason", "next_at", "wake_at", "busy_since", "ended_at", "seen_at")
definition, timing = (
    attrgetter(*DEFINITION_COLUMNS),
    attrgetter("cron", "zone", "every", "intervals"),
)


def to_model(using: str, row: ScheduleRow) -> Schedule:
    fields: list[Any] = list(Schedule._meta.concrete_fields)
    values = [field.to_python(getattr(row, field.name)) for field in fields]
    return Schedule.from_db(using, [field.name for field in fields], values)


def read(connection: Connection, ids: Sequence[str]) -> list[ScheduleRow]:
    return list(
        map(
            ScheduleRow._make,
            get_backend(connection).rows.read(connection, TABLE, ScheduleRow._fields, ids),
        )
    )


def lock(connection: Connection, ids: Sequence[str], wait: bool = True) -> list[ScheduleRow]:
    """Lock and return the schedules.

    Unless it may `wait`, leave out the rows that another transaction holds.
    """
    backend = get_backend(connection)
    if wait:
        # The keys are locked first, as they are by a caller who cancels one of the schedule's
        # calls.
        backend.hold_keys(connection, ids)
    return list(
        map(ScheduleRow._make, backend.rows.lock(connection, TABLE, ScheduleRow._fields, ids, wait))
    )


def for_unlocked[T](
    connection: Connection, ids: Sequence[str], work: Callable[[Connection, list[ScheduleRow]], T]
) -> Iterator[T]:
    """Lock the schedules and run `work` on them, skipping those that another transaction blocks.

    After a lock conflict the ids are split in half and tried again. Yield the result of each
    transaction once it has committed.
    """
    try:
        with get_backend(connection).nowait_atomic(connection):
            result = work(connection, lock(connection, ids, wait=False))
    except Error as error:
        if not get_backend(connection).is_lock_conflict(error):
            raise
    else:
        yield result
        return
    if half := len(ids) // 2:
        yield from for_unlocked(connection, ids[:half], work)
        yield from for_unlocked(connection, ids[half:], work)


def live(connection: Connection, ids: Sequence[str]) -> list[LiveCall]:
    rows = get_backend(connection).rows.read(connection, CALLS, LiveCall._fields, ids, by="slot")
    return list(map(LiveCall._make, rows))


def write(connection: Connection, rows: Sequence[ScheduleRow], names: Sequence[str]) -> None:
    if rows:
        values = list(map(attrgetter("id", *names), rows))
        get_backend(connection).rows.write(connection, TABLE, names, values)


def is_unchanged(old: ScheduleRow | None, new: ScheduleRow) -> bool:
    """Return whether storing `new` would change nothing."""
    return old is not None and old.state != ENDED and definition(old) == definition(new)


def put(connection: Connection, old: ScheduleRow | None, new: ScheduleRow) -> ScheduleRow:
    """Store a schedule, in place of the one that is locked under its key, if there is one."""
    now = clock.now()
    new = new._replace(anchor=now if new.every and not new.intervals else None)
    if old is None or old.state == ENDED:
        new = new.starting(new.recurrence().after(now))
    else:
        new = old if is_unchanged(old, new) else _in_place_of(connection, old, new, now)
    if new.expires_at is not None and new.expires_at <= now:
        new = new.ended(now, EXPIRED)
    if old is None:
        get_backend(connection).rows.add(connection, TABLE, new._asdict())
    else:
        write(connection, [new := new._replace(revision=old.revision + 1)], ScheduleRow._fields[1:])
    return new


def _in_place_of(
    connection: Connection, old: ScheduleRow, new: ScheduleRow, now: int
) -> ScheduleRow:
    new = new._replace(state=old.state, region=old.region, created_at=old.created_at)
    due = _cancel_unstarted(connection, old) or old.next_at
    if new.expires_at != old.expires_at:
        statements.expire(connection.alias, at=new.expires_at, slots=[old.id])
    if timing(old) == timing(new):
        new = new._replace(anchor=old.anchor, former_times=old.former_times)
    elif due and due <= now and not (old.intervals or new.intervals):
        # What is already due stays due, for `missed` to decide on. The new times begin now.
        owing = [each for each in json.loads(old.former_times or "[]") if each[0] >= due]
        owing.append([now, old.cron, old.zone, old.anchor, old.every])
        new = new._replace(anchor=now, former_times=json.dumps(owing))
        log.info("The schedule %r has new times, and is still behind on its old ones.", old.label)
    else:
        new, due = new._replace(former_times=None), None
    return new.starting(due or new.recurrence().after(now))


def _cancel_unstarted(connection: Connection, old: ScheduleRow) -> int | None:
    """Cancel an occurrence that is armed and has never started, and return its time."""
    for call in live(connection, [old.id]):
        untried = call.id == old.last_id and call.lane == Lane.WAITING and not call.attempt
        if untried and cancels.if_waiting(connection.alias, call.id):
            return call.occurs_at
    return None


def pause(connection: Connection, ids: Sequence[str]) -> list[ScheduleRow]:
    rows = [row for row in lock(connection, ids) if row.state == ACTIVE]
    return stop(connection, [row._replace(state=PAUSED).starting(NEVER) for row in rows])


def resume(connection: Connection, ids: Sequence[str]) -> list[ScheduleRow]:
    rows, now = lock(connection, ids), clock.now()
    rows = [row._replace(state=ACTIVE) for row in rows if row.state == PAUSED]
    rows = [row.starting(row.recurrence().after(now)) for row in rows]
    write(connection, rows, STATUS_COLUMNS)
    return rows


def unschedule(connection: Connection, ids: Sequence[str]) -> list[ScheduleRow]:
    rows, now = lock(connection, ids), clock.now()
    rows = [row for row in rows if row.state != ENDED and row.declared_at is None]
    return stop(connection, [row.ended(now, "It was unscheduled.") for row in rows])


def stop(connection: Connection, rows: list[ScheduleRow]) -> list[ScheduleRow]:
    """Write the schedules, cancel their waiting calls, and let no running call be retried."""
    write(connection, rows, STATUS_COLUMNS)
    if rows:
        cancels.by(statements.cancel_slots, connection.alias, slots=[row.id for row in rows])
    return rows


def next_is_due_by(connection: Connection, schedule_id: str, retry_at: int) -> bool:
    """Return whether the next occurrence is due by `retry_at`, and so replaces the retry."""
    for row in read(connection, [schedule_id]):
        if row.missed != Missed.CATCH_UP and row.next_at and row.next_at <= retry_at:
            # Occurrences that fell due during the run may still be skipped.
            return row.overlap != Overlap.SKIP or row.recurrence().after(clock.now()) <= retry_at
    return False


def end_for_call(connection: Connection, schedule_id: str, call_id: str, reason: str) -> None:
    """End a stored schedule whose call refused or lost its owner, unless it has new values."""

    def should_end(row: ScheduleRow) -> bool:
        return row.last_id == call_id and row.state != ENDED and row.declared_at is None

    def end(connection: Connection, rows: list[ScheduleRow]) -> list[ScheduleRow]:
        ended = [row.ended(clock.now(), reason) for row in rows if should_end(row)]
        write(connection, ended, STATUS_COLUMNS)
        return rows

    must_end = any(map(should_end, read(connection, [schedule_id])))
    if must_end and not any(list(for_unlocked(connection, [schedule_id], end))):
        raise OperationalError("Another transaction holds the call's schedule.")
