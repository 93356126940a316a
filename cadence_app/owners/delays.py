"""`instance.delays`: the calls and schedules that belong to one model instance."""

import json
from collections.abc import Sequence
from datetime import datetime, timedelta
from decimal import MAX_PREC, Context, Decimal
from functools import partial
from typing import Any, Unpack

from asgiref.sync import sync_to_async
from celery.canvas import Signature
from django.db import DEFAULT_DB_ALIAS, connections, models, router, transaction

from cadence_app.calls import change, keys
from cadence_app.calls.arm import arm
from cadence_app.calls.value import Delay, Options
from cadence_app.core import clock, validation
from cadence_app.core.errors import InvalidCall
from cadence_app.core.readonly import require_writable
from cadence_app.models import DelayedCall, Schedule
from cadence_app.models.queryset import CallQuerySet
from cadence_app.models.schedule_queryset import ScheduleQuerySet
from cadence_app.schedules import stored
from cadence_app.schedules.terms import MissedPolicy, OverlapPolicy, Terms, check, draft
from cadence_app.storage import cancels, transitions
from cadence_app.storage.backends import in_transaction
from cadence_app.storage.databases import alias_for


def owning_model(model: type[models.Model]) -> Any:
    """The model whose rows own the calls: the same through a proxy or a subclass."""
    concrete = model._meta.concrete_model or model
    for parent in concrete._meta.parents:
        if hasattr(parent, "delays"):
            return owning_model(parent)
    return concrete


def owner_of(instance: models.Model, home: str) -> str:
    """Such as `orders.order:17`."""
    meta = owning_model(type(instance))._meta
    parts = [field.to_python(getattr(instance, field.attname)) for field in meta.pk_fields]
    if None in parts:
        raise InvalidCall(f"This {meta.label} has no primary key. Save it before using its delays.")
    texts = [_canonical(part) for part in parts]
    database = "" if home == DEFAULT_DB_ALIAS else f"@{home}"
    pk = texts[0] if len(texts) == 1 else json.dumps(texts)
    return keys.checked("owner", f"{meta.label_lower}{database}:{pk}")


def _canonical(value: Any) -> str:
    """One text for the ways of writing a value that the database takes as equal."""
    if isinstance(value, datetime):
        return clock.to_datetime(clock.instant(value)).isoformat()
    if isinstance(value, Decimal):
        return f"{value.normalize(Context(prec=MAX_PREC)):f}"
    return str(value)


def calls_alias(instance: models.Model, home: str) -> str:
    """Beside their owner, unless a router says otherwise."""
    alias = router.db_for_write(DelayedCall, instance=instance)
    if alias == instance._state.db:
        alias = home  # The instance may have been read from a replica.
    if not router.allow_migrate_model(alias, DelayedCall):
        alias = router.db_for_write(DelayedCall)
    return alias_for(alias)


def cancel_after_commit(home: str, calls: CallQuerySet) -> None:
    """Cancel calls in another database once the owner's commits, unless armed again by then."""
    live = list(calls.filter(transitions.IS_LIVE).values_list("pk", "armings"))
    transaction.on_commit(partial(_cancel_unchanged, calls.db, live), home, robust=True)


def _cancel_unchanged(alias: str, live: Sequence[tuple[Any, int]]) -> None:
    for armings in {count for _, count in live}:
        ids = [pk for pk, count in live if count == armings]
        cancels.every(DelayedCall.objects.using(alias).filter(pk__in=ids, armings=armings))


def unschedule_after_commit(home: str, schedules: ScheduleQuerySet) -> None:
    """As `cancel_after_commit`."""
    for pk, revision in schedules.values_list("pk", "revision"):
        unchanged = Schedule.objects.using(schedules.db).filter(pk=pk, revision=revision)
        transaction.on_commit(unchanged.unschedule, home, robust=True)


class Delays:
    """A `name` is a key of this instance alone."""

    def __init__(self, instance: models.Model) -> None:
        self._home = router.db_for_write(type(instance), instance=instance)
        self._alias = calls_alias(instance, self._home)
        self._owner = owner_of(instance, self._home)

    def build(
        self,
        signature: Signature,
        *,
        overdue: timedelta | None,
        name: str | None = None,
        **options: Unpack[Options],
    ) -> Delay:
        """What `arm` would arm, as a value for `delay_many`."""
        if "key" in options or "using" in options:
            raise InvalidCall("An instance's call takes name=..., and neither key nor using.")
        options["using"] = self._alias
        delay = Delay(signature, overdue=overdue, **options)
        delay.owned = (self._owner, name)
        return delay

    def arm(
        self,
        signature: Signature,
        *,
        overdue: timedelta | None,
        name: str | None = None,
        **options: Unpack[Options],
    ) -> DelayedCall:
        """As `delay()`."""
        return arm(self.build(signature, overdue=overdue, name=name, **options))

    def cancel(self, name: str) -> bool:
        """As `cancel()`.

        Where calls are kept in another database than the instance, and that one is in a
        transaction, it takes effect at the commit. It cannot promise anything yet, and says False.
        """
        require_writable("cancel a call")
        slot = keys.slot(name, self._owner)
        if self._commits_apart():
            cancel_after_commit(self._home, self.all().filter(slot=slot))
            return False
        return change.cancel_slot(self._alias, slot)

    def reschedule(
        self, name: str, *, after: timedelta | None = None, at: datetime | None = None
    ) -> bool:
        """As `reschedule()`."""
        require_writable("reschedule a call")
        due = validation.due(after, at, clock.now())
        return change.reschedule_slot(self._alias, keys.slot(name, self._owner), due)

    def get(self, name: str) -> DelayedCall | None:
        """The call waiting under this name, if there is one."""
        return self.pending().filter(slot=keys.slot(name, self._owner)).first()

    def pending(self) -> CallQuerySet:
        """Its waiting calls, the first due first."""
        return self.all().waiting()

    def all(self) -> CallQuerySet:
        """Its calls in any state, until they are pruned."""
        calls = DelayedCall.objects.using(self._alias).filter(owner=self._owner)
        return calls.order_by("due_at", "id")

    def schedule(
        self,
        signature: Signature,
        *,
        name: str,
        missed: MissedPolicy,
        overlap: OverlapPolicy,
        **terms: Unpack[Terms],
    ) -> Schedule:
        """As `schedule()`."""
        require_writable("store a schedule")
        if "key" in terms or "using" in terms:
            raise InvalidCall("An instance's schedule takes name=..., and neither key nor using.")
        new = draft(signature, stored.identity(name, self._owner), check(missed, overlap, **terms))
        # Written even if unchanged, or an `unschedule` that waits for the commit would end it.
        return stored.put(self._alias, new, always=self._commits_apart())

    def unschedule(self, name: str) -> bool:
        """As `unschedule()`. In another database than the instance, it waits as `cancel` does."""
        require_writable("end a schedule")
        chosen = self.schedules().filter(pk=stored.identity(name, self._owner).id)
        if self._commits_apart():
            unschedule_after_commit(self._home, chosen)
            return False
        return bool(chosen.unschedule())

    def schedules(self) -> ScheduleQuerySet:
        """Its active and paused schedules."""
        return Schedule.objects.using(self._alias).filter(owner=self._owner).in_force()

    def _commits_apart(self) -> bool:
        return self._home != self._alias and in_transaction(connections[self._home])

    # Templates must not be able to call these.
    for _method in (arm, cancel, reschedule, schedule, unschedule):
        _method.alters_data = True  # type: ignore[union-attr]
    del _method

    aarm = sync_to_async(arm)
    acancel = sync_to_async(cancel)
    areschedule = sync_to_async(reschedule)
    aget = sync_to_async(get)
    aschedule = sync_to_async(schedule)
    aunschedule = sync_to_async(unschedule)
