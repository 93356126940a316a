"""Reads and disables django-celery-beat's clocked rows.

An imported row gets a note, which is a line of its description. It outlasts the call, which is
pruned, and keeps a later import from arming the row again.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from datetime import datetime, timedelta
from hashlib import blake2b
from typing import Any, NamedTuple
from urllib.parse import quote, unquote

from django.db import connections, router, transaction
from django.db.models import Q, QuerySet
from django.utils import timezone
from django_celery_beat.models import ClockedSchedule, PeriodicTask, PeriodicTasks

from cadence_app.models.querysets import AdaptedQuery
from cadence_app.storage.backends import BACKENDS, get_backend

BATCH = 500
NOTE = re.compile(
    r"\s*Mov(?:ed|ing) to Cadence "
    r"\[(?P<digest>\w+) row=(?P<pk>\S+) key=(?P<key>[^\s\]]+)(?: (?P<token>\w+))?\]\."
)


class Row(NamedTuple):
    pk: Any
    name: str
    task: str
    args: str | None
    kwargs: str | None
    headers: str | None
    queue: str | None
    exchange: str | None
    routing_key: str | None
    priority: int | None
    expires: datetime | None
    expire_seconds: int | None
    start_time: datetime | None
    one_off: bool
    enabled: bool
    total_run_count: int
    last_run_at: datetime | None
    description: str | None
    interval_id: Any
    crontab_id: Any
    solar_id: Any
    clocked_id: Any
    clocked_time: datetime

    @property
    def key(self) -> str:
        """The call's key. It survives a renaming, so that a change replaces the right call."""
        return unquote(note["key"]) if (note := self.note) else self.key_from_name

    @property
    def key_from_name(self) -> str:
        return f"beat:{self.name}"

    @property
    def digest(self) -> str:
        """A hash that tells a row that was merely enabled again from one that was changed."""
        # Saving a row in the admin drops microseconds, and turns blanks into nulls.
        limits = [each and each.replace(microsecond=0) for each in (self.start_time, self.expires)]
        times = [each and each.isoformat() for each in (self.clocked_time, *limits)]
        texts = [self.args, self.kwargs, self.headers, self.queue, self.exchange, self.routing_key]
        terms = [self.task, *(each or None for each in texts), self.priority, self.expire_seconds]
        return blake2b(repr([terms, times]).encode(), digest_size=6).hexdigest()

    @property
    def note(self) -> re.Match[str] | None:
        """The row's own note. A note that was copied from another row is ignored."""
        note = NOTE.search(self.description or "")
        return note if note and note["pk"] == str(self.pk) else None

    @property
    def disarmed(self) -> bool:
        """Whether the row's only run is the one that `disable` recorded, so beat skips it."""
        return bool(self.note and self.one_off and self.total_run_count and not self.last_run_at)

    @property
    def token(self) -> str | None:
        """The import's token, which the note has only while the row moves to another database."""
        return note["token"] if (note := self.note) else None

    def description_with_note(self, token: str | None) -> str:
        about = f"{self.digest} row={self.pk} {_key_in_note(self.key)}"
        note = f"Moving to Cadence [{about} {token}]." if token else f"Moved to Cadence [{about}]."
        return f"{NOTE.sub('', self.description or '')}\n\n{note}".lstrip("\n")


def _key_in_note(key: str) -> str:
    return f"key={quote(key, safe=':')}"


def alias() -> str:
    """Return the alias for writes. It is used for reads too, as a replica may be behind."""
    return router.db_for_write(PeriodicTask)


def _tasks() -> Any:
    return PeriodicTask.objects.using(alias())


def count(*, clocked: bool) -> int:
    return int(_tasks().filter(clocked__isnull=not clocked).count())


def pages() -> Iterator[list[Row]]:
    # With Django's own query, MongoDB would sort all the remaining rows for each page.
    tasks: Any = QuerySet(PeriodicTask, AdaptedQuery(PeriodicTask), alias())
    rest = every = tasks.order_by("pk").values_list(*Row._fields[:-1])
    while found := list(rest[:BATCH]):
        yield _with_times(found)
        rest = every.filter(pk__gt=found[-1][0])


def imported_with_keys(keys: Sequence[str]) -> list[Row]:
    """Return the imported rows that have those keys. This scans the whole table."""
    if not keys:
        return []
    mentions = Q(*(("description__contains", _key_in_note(key)) for key in keys), _connector=Q.OR)
    found = _with_times(list(_tasks().filter(mentions).values_list(*Row._fields[:-1])))
    return [row for row in found if row.note and row.key in keys]


def _with_times(found: Sequence[tuple[Any, ...]]) -> list[Row]:
    """Add the times by a second query. PostgreSQL cannot lock the join, and MongoDB's is slow."""
    ids = {row[-1] for row in found} - {None}
    schedules = ClockedSchedule.objects.using(alias()).filter(pk__in=ids)
    times = dict(schedules.order_by().values_list("pk", "clocked_time"))
    return [Row._make((*row, times[row[-1]])) for row in found if row[-1] in times]


def with_locked[T](pks: Sequence[Any], work: Callable[[list[Row]], T]) -> T:
    """Run `work` on the locked rows in one transaction, whose commit makes beat reload."""

    def locked() -> T:
        _mark_schedule_changed()
        rows = _tasks().filter(pk__in=pks).order_by("pk").select_for_update()
        return work(_with_times(list(rows.values_list(*Row._fields[:-1]))))

    connection = connections[alias()]
    if connection.vendor in BACKENDS:
        return get_backend(connection).atomically(connection, locked)
    with transaction.atomic(connection.alias):  # Beat also runs on other databases.
        return locked()


def _mark_schedule_changed() -> None:
    """Move the time of beat's last change forward, which makes beat reload.

    Beat ignores a time that is no later than the last it saw, which a faster clock may have set.
    This write comes first, as in `PeriodicTask.save()`, and its lock makes imports take turns.
    """
    tracks, now = PeriodicTasks.objects.using(alias()), timezone.now()
    if not tracks.filter(ident=1, last_update__lt=now).update(last_update=now):
        track, _ = tracks.select_for_update().get_or_create(ident=1, defaults={"last_update": now})
        tracks.filter(ident=1).update(last_update=track.last_update + timedelta(milliseconds=1))


def disable(rows: Sequence[Row], token: str | None = None) -> None:
    """Disable the rows, and write their notes.

    Each gets a run count of 1, so that if someone enables it, beat disables it without sending it.
    """
    if rows:
        _tasks().filter(pk__in=[row.pk for row in rows]).update(
            enabled=False, total_run_count=1, last_run_at=None, date_changed=timezone.now()
        )
        notes = [
            PeriodicTask(pk=row.pk, description=row.description_with_note(token)) for row in rows
        ]
        _tasks().bulk_update(notes, ["description"])
