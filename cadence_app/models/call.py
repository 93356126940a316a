"""The model of a call. `storage.transitions` has every way in which its row may change."""

from typing import Any
from uuid import UUID

from django.db import models, router
from django.db.models import Q
from kombu.utils import json
from uuid_utils.compat import uuid7

from cadence_app.core.validation import MAX_NAME
from cadence_app.models.fields import (
    ExactCharField,
    IdField,
    InstantField,
    SpanField,
    keep_case_insensitive_lookups,
)
from cadence_app.models.indexes import SparseIndex, SparseUnique
from cadence_app.models.querysets import CallManager
from cadence_app.models.states import Lane, State
from cadence_app.models.unsuccessful import UnsuccessfulIndex


class StoredSignature(models.Model):
    """The task to call, with its arguments and options.

    JSON is stored as text, because jsonb would alter NaN, NUL, key order and large floats.
    """

    task = models.CharField(max_length=MAX_NAME)
    queue = models.CharField(max_length=MAX_NAME)
    payload = models.TextField(help_text="[args, kwargs], in Celery's JSON.")
    size = models.IntegerField(help_text="The payload's length in bytes.")
    shape = models.TextField(help_text="The number of arguments, then the keyword names.")
    options = models.TextField(null=True, help_text="The signature's options, in Celery's JSON.")
    remote = models.BooleanField(default=False)
    context = models.TextField(null=True, help_text="Values carried to the run, in JSON.")
    tenant = ExactCharField(max_length=MAX_NAME, null=True, help_text="The tenant that stored it.")
    partition = ExactCharField(
        max_length=MAX_NAME, null=True, help_text="Partitions take turns in a backlog."
    )

    class Meta:
        abstract = True

    def refresh_from_db(self, using: str | None = None, *args: Any, **kwargs: Any) -> None:
        """Reload from the instance's own database, because a replica may lack a recent write."""
        super().refresh_from_db(using or self._state.db, *args, **kwargs)

    def delete(self, using: Any = None, keep_parents: bool = False) -> tuple[int, dict[str, int]]:
        """Delete through the queryset, which first stops the work."""
        using = using or router.db_for_write(type(self), instance=self)
        return type(self)._default_manager.using(using).filter(pk=self.pk).delete()

    @property
    def args(self) -> tuple[Any, ...]:
        return tuple(json.loads(self.payload)[0])

    @property
    def kwargs(self) -> dict[str, Any]:
        return dict(json.loads(self.payload)[1])


class DelayedCall(StoredSignature):
    # MongoDB accepts a primary key under no other name.
    id: models.UUIDField[UUID, UUID] = IdField(
        primary_key=True, db_column="_id", default=uuid7, editable=False
    )

    # The call's status.
    state = models.CharField(max_length=9, choices=State)
    lane = models.SmallIntegerField(null=True, choices=Lane)
    version = models.IntegerField(default=0, help_text="Each version starts at most once.")
    wake_at = InstantField(null=True, help_text="When the sweep must next look at it.")
    region = models.SmallIntegerField(default=0)

    # The call's times.
    due_at = InstantField()
    overdue = SpanField(null=True)
    expires_at = InstantField(null=True)
    armed_at = InstantField()
    started_at = InstantField(null=True)
    finished_at = InstantField(null=True)

    # The call's key, or its owner and name.
    key = ExactCharField(max_length=MAX_NAME, null=True)
    owner = ExactCharField(max_length=MAX_NAME, null=True)
    name = ExactCharField(max_length=MAX_NAME, null=True)
    slot = IdField(null=True, help_text="A digest of the key, or of the owner and name.")
    max_wait = SpanField(null=True)
    armings = models.IntegerField(default=1, help_text="How often its key was armed.")

    # The call's attempts.
    attempt = models.IntegerField(default=0, help_text="Starts so far.")
    failures = models.IntegerField(default=0, help_text="Attempts used up.")
    max_attempts = models.IntegerField()
    backoff = SpanField()
    retries = models.IntegerField(default=0, help_text="Celery's count of retry() calls.")
    retry_expires_at = InstantField(null=True, help_text="The expiry that retry() was given.")
    bounces = models.IntegerField(default=0, help_text="Returns by workers that lack the task.")
    shared = models.BooleanField(default=False, help_text="It started in a batch with others.")
    halted = models.BooleanField(default=False, help_text="Cancelled while running: no retry.")
    suspect = models.BooleanField(default=False, help_text="Its lease was seen expired once.")
    worker = models.CharField(max_length=MAX_NAME, null=True)
    reason = models.TextField(null=True)
    traceback = models.TextField(null=True)
    history = models.TextField(null=True, help_text="Its latest unsuccessful attempts, in JSON.")

    # The call's place in a backlog. `storage.shelves` explains it.
    shelf = models.BigIntegerField(null=True, help_text="Set only while it is queued.")
    turn = ExactCharField(max_length=MAX_NAME, null=True, help_text="Its partition, or tenant.")
    sliced = models.BooleanField(
        null=True, help_text="It started in a slice, and may not have run."
    )

    # The call's origin.
    parent_id = IdField(null=True, help_text="The call that armed it.")
    trail = models.TextField(null=True, help_text="The tasks that led to it, in JSON.")
    schedule_id = IdField(null=True, help_text="The schedule that armed it.")
    occurs_at = InstantField(null=True, help_text="Its time in that schedule, even on a retry.")
    trace = models.TextField(null=True, help_text="The span that armed it, as W3C's traceparent.")

    objects = CallManager()

    #: On the result of `delay()`, this is False if a call that waited under the key was reused.
    created = False

    class Meta:
        default_permissions = ("view",)
        permissions = [
            ("inspect_delayedcall", "Can see the arguments and errors of delayed call"),
            ("cancel_delayedcall", "Can cancel delayed call"),
            ("run_delayedcall", "Can run delayed call now"),
            ("reschedule_delayedcall", "Can reschedule delayed call"),
            ("replay_delayedcall", "Can replay delayed call"),
        ]
        indexes = [
            SparseIndex(fields=["region", "state", "wake_at"], name="cadence_wake"),
            SparseIndex(fields=["finished_at"], name="cadence_finished"),
            SparseIndex(fields=["key"], name="cadence_key"),
            SparseIndex(fields=["owner"], name="cadence_owner"),
            UnsuccessfulIndex(fields=["state", "finished_at"], name="cadence_unsuccessful"),
            SparseIndex(fields=["shelf", "turn", "due_at"], name="cadence_backlog"),
        ]
        constraints = [
            SparseUnique(fields=["slot", "lane"], name="cadence_one_call_per_key"),
            models.CheckConstraint(
                condition=Q(lane__isnull=True) | Q(wake_at__isnull=False),
                name="cadence_live_calls_wake",
            ),
        ]

    def __str__(self) -> str:
        return f"{self.task}[{self.id}]"

    @classmethod
    def check(cls, **kwargs: Any) -> list[Any]:
        """Drop the warning that MongoDB has no check constraints, which no user can act on."""
        return [message for message in super().check(**kwargs) if message.id != "models.W027"]

    def save(self, *args: Any, **kwargs: Any) -> None:
        """Refuse to save, because a stale instance could undo a cancel or a start."""
        raise TypeError("A call cannot be saved. Use delay(), reschedule() or cancel().")


keep_case_insensitive_lookups(DelayedCall)
