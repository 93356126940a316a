"""The model of a schedule. `storage.schedule_rows` has the ways in which its row may change."""

from collections.abc import Iterator
from datetime import datetime
from typing import Any
from uuid import UUID

from asgiref.sync import sync_to_async
from django.db import models

from cadence_app.core import clock
from cadence_app.core.recurrence import NEVER, recurrence_of
from cadence_app.core.validation import MAX_NAME, moment
from cadence_app.models.call import DelayedCall, StoredSignature
from cadence_app.models.fields import (
    ExactCharField,
    IdField,
    InstantField,
    SpanField,
    keep_case_insensitive_lookups,
)
from cadence_app.models.indexes import SparseIndex
from cadence_app.models.querysets import CallQuerySet, ScheduleManager, ScheduleQuerySet
from cadence_app.models.states import Missed, Overlap, ScheduleState


class Schedule(StoredSignature):
    # The id is a digest of the key, or of the owner and name. It is also the slot of the schedule's
    # calls, so no two of them run together.
    id: models.UUIDField[UUID, UUID] = IdField(primary_key=True, db_column="_id", editable=False)
    key = ExactCharField(max_length=MAX_NAME, null=True)
    owner = ExactCharField(max_length=MAX_NAME, null=True)
    name = ExactCharField(max_length=MAX_NAME, null=True)
    region = models.SmallIntegerField(default=0)

    # The schedule's timing.
    cron = models.CharField(max_length=MAX_NAME, null=True)
    zone = models.CharField(max_length=MAX_NAME, null=True)
    every = SpanField(null=True, help_text="For a pulse, its cycle.")
    intervals = models.IntegerField(null=True, help_text="The parts of a pulse's cycle.")
    anchor = InstantField(null=True, help_text="What `every` counts from.")
    former_times = models.TextField(null=True, help_text="Those it may still owe runs of, in JSON.")
    expires_at = InstantField(null=True)

    # The schedule's policies.
    missed = models.CharField(max_length=8, choices=Missed)
    overlap = models.CharField(max_length=5, choices=Overlap)
    overdue = SpanField(null=True)
    overdue_given = models.BooleanField(help_text="Otherwise `overdue` follows the policy.")
    max_attempts = models.IntegerField()
    backoff = SpanField()

    # The schedule's status.
    state = models.CharField(max_length=6, choices=ScheduleState)
    reason = models.TextField(null=True, help_text="Why it ended.")
    next_at = InstantField(null=True, help_text="The first occurrence that is not armed yet.")
    wake_at = InstantField(null=True, help_text="When the sweep must next look at it.")
    last_id = IdField(null=True, help_text="The last call armed with its present values.")
    busy_since = InstantField(null=True, help_text="When it began to catch up.")
    revision = models.IntegerField(default=0)
    created_at = InstantField()
    ended_at = InstantField(null=True)

    # These are set only on a schedule that is declared in code.
    declared_at = InstantField(null=True, help_text="When the process that wrote it started.")
    seen_at = InstantField(null=True, help_text="When a sweep last found it in its own code.")

    objects = ScheduleManager()

    #: On the result of `schedule()`, this is False if one was already in force under the key.
    created = False

    class Meta:
        default_permissions = ("view",)
        permissions = [
            ("inspect_schedule", "Can see the arguments of schedule"),
            ("pause_schedule", "Can pause schedule"),
            ("resume_schedule", "Can resume schedule"),
            ("edit_schedule", "Can edit schedule"),
            ("end_schedule", "Can end schedule"),
        ]
        indexes = [
            SparseIndex(fields=["region", "wake_at"], name="cadence_schedule_wake"),
            SparseIndex(fields=["ended_at"], name="cadence_schedule_ended"),
            SparseIndex(fields=["seen_at"], name="cadence_schedule_seen"),
            SparseIndex(fields=["key"], name="cadence_schedule_key"),
            SparseIndex(fields=["owner"], name="cadence_schedule_owner"),
        ]

    def __str__(self) -> str:
        return self.key or f"{self.name} of {self.owner}"

    def save(self, *args: Any, **kwargs: Any) -> None:
        """Refuse to save, because a stale instance could repeat an occurrence."""
        raise TypeError("A schedule cannot be saved. Use schedule(), pause() or unschedule().")

    @property
    def declared(self) -> bool:
        return self.declared_at is not None

    def occurrences(self, after: datetime | None = None) -> Iterator[datetime]:
        """Yield the due times in UTC that are later than `after`, or than now.

        They go on until the schedule expires, whether or not it is paused.
        """
        every = self.every
        anchor = clock.instant(self.anchor) if every and self.anchor else None
        recurrence = recurrence_of(
            self.cron, self.zone, anchor, every and clock.span(every), self.intervals
        )
        end = clock.instant(self.expires_at) if self.expires_at else NEVER
        due = clock.now() if after is None else moment("after", after)
        while (due := recurrence.after(due)) < end:
            yield clock.to_datetime(due)

    def calls(self) -> CallQuerySet:
        """Return the calls that this schedule has armed, in any state, until they are pruned."""
        known_by = {"key": self.key} if self.key else {"owner": self.owner}
        calls = DelayedCall.objects.using(self._state.db).filter(schedule_id=self.id, **known_by)
        return calls.order_by("occurs_at", "id")

    def pause(self) -> bool:
        """Pause the schedule. Return False if it was not active."""
        return self._changed(self._itself().pause())

    def resume(self) -> bool:
        """Resume the schedule. Return False if it was not paused."""
        return self._changed(self._itself().resume())

    def _itself(self) -> ScheduleQuerySet:
        return Schedule.objects.using(self._state.db).filter(pk=self.pk)

    def _changed(self, count: int) -> bool:
        if count:
            self.refresh_from_db()
        return bool(count)

    # Templates must not be able to call these.
    pause.alters_data = resume.alters_data = True  # type: ignore[attr-defined]

    apause = sync_to_async(pause)
    aresume = sync_to_async(resume)


keep_case_insensitive_lookups(Schedule)
