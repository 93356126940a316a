"""Deletes calls and schedules that ended longer ago than `RETENTION`, a batch at a time."""

import time
from collections.abc import Callable

from django.db import connections

from cadence_app import runtime
from cadence_app.core import clock
from cadence_app.core.conf import conf
from cadence_app.models import Mark, Schedule
from cadence_app.storage import databases, schedule_rows, statements
from cadence_app.storage.backends import Connection, get_backend
from cadence_app.storage.connection import internal_connection

BATCH = 5000


def prune(
    alias: str | None = None,
    *,
    seconds: float = float("inf"),
    progress: Callable[[int], object] = lambda _: None,
) -> int:
    """Delete old calls, and count them. No new batch is started after `seconds`.

    `progress` is given the count of each batch.
    """
    if alias is None:
        for each in databases.aliases():
            prune_schedules(each, seconds=seconds)
        return sum(prune(each, seconds=seconds, progress=progress) for each in databases.aliases())
    count, deadline = 0, time.monotonic() + seconds
    before = _cutoff(alias)
    while True:
        with internal_connection(alias) as using:
            deleted = statements.delete_finished(using, before, BATCH)
            if deleted and not count:
                # Only the gateway's marks, and those of hosts and queues that are gone, are so old.
                old = min(before, clock.now() - 86_400 * clock.SECOND)
                Mark.objects.using(using).filter(at__lt=old).delete()
        count += deleted
        progress(deleted)
        if deleted < BATCH or time.monotonic() > deadline:
            return count


def prune_schedules(alias: str, *, seconds: float) -> None:
    deadline, before = time.monotonic() + seconds, _cutoff(alias)
    while time.monotonic() < deadline:
        with internal_connection(alias) as using:
            old = Schedule.objects.using(using).filter(ended_at__lt=before).order_by("ended_at")
            ids = [pk.hex for pk in old.values_list("pk", flat=True)[: schedule_rows.BATCH]]
            if not ids or not _delete(using, ids, before):
                return


def _cutoff(alias: str) -> int:
    with runtime.current().allowing_for_skew(alias):
        return clock.now() - conf().retention


def _delete(using: str, ids: list[str], before: int) -> int:
    def delete(connection: Connection, rows: list[schedule_rows.ScheduleRow]) -> list[str]:
        gone = [row.id for row in rows if row.ended_at and row.ended_at < before]
        get_backend(connection).rows.delete(connection, schedule_rows.TABLE, gone)
        get_backend(connection).forget_keys(connection, gone)
        return gone

    return sum(map(len, schedule_rows.for_unlocked(connections[using], ids, delete)))
