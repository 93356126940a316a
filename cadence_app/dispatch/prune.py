"""Deletes calls and schedules that ended longer ago than `RETENTION`, a batch at a time."""

import time
from collections.abc import Callable

from django.db import connections

from cadence_app import clock, databases
from cadence_app.conf import conf
from cadence_app.line import line
from cadence_app.models import Mark, Schedule, series, statements
from cadence_app.models.stores import Connection, store

BATCH = 5000


def prune(
    alias: str | None = None,
    *,
    seconds: float = float("inf"),
    progress: Callable[[int], object] = lambda _: None,
) -> int:
    """Returns how many calls were deleted. It starts no new batch after `seconds`.

    `progress` is given the count of each batch.
    """
    if alias is None:
        for each in databases.aliases():
            prune_schedules(each, seconds=seconds)
        return sum(prune(each, seconds=seconds, progress=progress) for each in databases.aliases())
    count, deadline = 0, time.monotonic() + seconds
    before = clock.now() - conf().retention
    while True:
        with line(alias) as using:
            deleted = statements.delete_finished(using, before, BATCH)
            if deleted and not count:
                # Those of hosts and queues that are gone. No other mark is ever this old.
                old = min(before, clock.now() - 86_400 * clock.SECOND)
                Mark.objects.using(using).filter(at__lt=old).delete()
        count += deleted
        progress(deleted)
        if deleted < BATCH or time.monotonic() > deadline:
            return count


def prune_schedules(alias: str, *, seconds: float) -> None:
    deadline, before = time.monotonic() + seconds, clock.now() - conf().retention
    while time.monotonic() < deadline:
        with line(alias) as using:
            old = Schedule.objects.using(using).filter(ended_at__lt=before).order_by("ended_at")
            ids = [pk.hex for pk in old.values_list("pk", flat=True)[: series.BATCH]]
            if not ids or not _delete(using, ids, before):
                return


def _delete(using: str, ids: list[str], before: int) -> int:
    def delete(connection: Connection, rows: list[series.Stored]) -> list[str]:
        gone = [row.id for row in rows if row.ended_at and row.ended_at < before]
        store(connection).rows.delete(connection, series.TABLE, gone)
        store(connection).forget_keys(connection, gone)
        return gone

    return sum(map(len, series.with_free(connections[using], ids, delete)))
