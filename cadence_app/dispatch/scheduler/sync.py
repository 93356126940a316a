"""Keeps the rows of declared schedules in step with the code, while two versions of it may run.

A row notes when the process that wrote its values started. A process that started later is taken
to have the newer code: it may write other values, and it arms nothing that it does not declare.
An older process follows the row. Once no sweep has confirmed a row for a while, any process may
change or end it, which is how a removal is completed.

Old code can start late too, so values that have been in force keep the age that they first had.
A process that brings them back is either a restart during a deploy or a rollback. Only the newer
code's going quiet tells the two apart.
"""

import hashlib
import json
import logging
from functools import partial

from django.db import connections, router

from cadence_app import runtime
from cadence_app.celeryapp import registry
from cadence_app.core import clock
from cadence_app.core.recurrence import NEVER
from cadence_app.dispatch.prune import prune_schedules
from cadence_app.dispatch.scheduler import declared
from cadence_app.models import DelayedCall, Mark, Schedule
from cadence_app.storage import schedule_rows
from cadence_app.storage.backends import Connection, get_backend
from cadence_app.storage.connection import internal_connection
from cadence_app.storage.schedule_rows import ScheduleRow

log = logging.getLogger("cadence_app.schedules.upkeep")

EVERY = 60 * clock.SECOND
FORGOTTEN = 10 * EVERY
#: Code that has confirmed no row for this long is taken to have been rolled back.
WITHDRAWN = 3 * EVERY
PRUNE_SECONDS = 1.0

started_at = clock.now()
#: When each database and rank was last synced, and by which runtime. A new one starts afresh.
_last: dict[tuple[str, int], tuple[int, object]] = {}
#: The ids that this process's code declares, by rank.
_own: dict[int, set[str]] = {}


def sync_declarations(alias: str, rank: int) -> None:
    now, (then, by) = clock.now(), _last.get((alias, rank), (0, None))
    if abs(now - then) < EVERY and by is runtime.current():
        return
    if alias == router.db_for_write(DelayedCall):
        _sync_rank(alias, rank)
    prune_schedules(alias, seconds=PRUNE_SECONDS)
    _last[alias, rank] = now, runtime.current()


def may_arm(row: ScheduleRow, now: int) -> bool:
    """Return False for a declared schedule that this process's newer code has removed."""
    if row.declared_at is None:
        return True
    if row.region not in _own:
        _declared_rows(row.region)
    is_newer = started_at >= row.declared_at or _is_forgotten(row, now)
    return row.id in _own[row.region] or not is_newer


def _declared_rows(rank: int) -> dict[str, ScheduleRow]:
    registry.import_tasks(registry.celery_app())
    in_code, wrong = declared.rows(rank)
    for mistake in wrong:
        log.error("%s", mistake)
    _own[rank] = set(in_code)
    return in_code


def _gives_way(using: str, old: ScheduleRow, new: ScheduleRow, now: int) -> bool:
    """Return whether the row's values must give way to this process's."""
    written_at = old.declared_at or 0
    is_newer = (_first_declared(using, new) or started_at) >= (
        _first_declared(using, old) or written_at
    )
    is_rollback = started_at >= written_at and (old.seen_at or 0) < now - WITHDRAWN
    return is_newer or is_rollback or _is_forgotten(old, now)


def _mark(row: ScheduleRow) -> str:
    """Name the mark that keeps the age of a row's values once they have been replaced."""
    # Some databases return a boolean as a number.
    values = [int(each) if type(each) is bool else each for each in schedule_rows.definition(row)]
    digest = hashlib.blake2b(json.dumps(values).encode(), digest_size=8).hexdigest()
    return f"declared:{row.id}:{digest}"


def _first_declared(using: str, row: ScheduleRow) -> int | None:
    """Return when the first process with these values started, if they were ever replaced."""
    marks = Mark.objects.using(using).filter(name=_mark(row))
    return marks.values_list("value", flat=True).first()


def _is_forgotten(row: ScheduleRow, now: int) -> bool:
    return (row.seen_at or 0) < now - FORGOTTEN


def _sync_rank(alias: str, rank: int) -> None:
    in_code, now = _declared_rows(rank), clock.now()
    with internal_connection(alias) as using:
        unconfirmed = Schedule.objects.using(using).filter(seen_at__lt=now - FORGOTTEN)
        found = unconfirmed.values_list("pk", "region")
        ids = sorted({*in_code, *(pk.hex for pk, region in found if region == rank)})
        connection = connections[using]
        known = {row.id: row for row in schedule_rows.read(connection, ids)} if ids else {}
        for each in ids:
            if _is_behind(known.get(each), in_code.get(each), now):
                sync = partial(_sync_row, known.get(each), in_code.get(each))
                list(schedule_rows.for_unlocked(connection, [each], sync))


def _is_behind(old: ScheduleRow | None, new: ScheduleRow | None, now: int) -> bool:
    if old is None or new is None or not schedule_rows.is_unchanged(old, new):
        return True
    return abs(now - (old.seen_at or 0)) >= EVERY


def _sync_row(
    seen: ScheduleRow | None,
    new: ScheduleRow | None,
    connection: Connection,
    locked: list[ScheduleRow],
) -> None:
    old, now = next(iter(locked), None), clock.now()
    if seen and not old:
        return  # Another transaction holds the row.
    if new is None:
        if old and old.state != schedule_rows.ENDED and _is_forgotten(old, now):
            schedule_rows.stop(connection, [old.ended(now, "It is no longer declared.")])
            log.info("The schedule %r is no longer declared, and has ended.", old.key)
    elif old and schedule_rows.is_unchanged(old, new):
        schedule_rows.write(connection, [old._replace(seen_at=now)], ["seen_at"])
    elif old is None or old.state == schedule_rows.ENDED:
        if old is None or (new.expires_at or NEVER) > now:
            _put(connection, old, new._replace(declared_at=started_at, seen_at=now))
    elif _gives_way(using := connection.alias, old, new, now):
        age = _first_declared(using, old) or old.declared_at
        Mark.objects.using(using).put(_mark(old), now, age)
        # Values that come back are dated now, so that no process which is already running can be
        # taken for their rollback.
        declared_at = now if _first_declared(using, new) else started_at
        _put(connection, old, new._replace(declared_at=declared_at, seen_at=now))


def _put(connection: Connection, old: ScheduleRow | None, new: ScheduleRow) -> None:
    get_backend(connection).hold_keys(connection, [new.id], wait=False)
    schedule_rows.put(connection, old, new)
