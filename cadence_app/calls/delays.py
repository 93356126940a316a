"""`instance.delays`: the calls that belong to one model instance."""

from collections.abc import Sequence
from datetime import datetime, timedelta
from functools import partial
from typing import Any, Unpack

from asgiref.sync import sync_to_async
from celery.canvas import Signature
from django.db import DEFAULT_DB_ALIAS, connections, models, router, transaction

from cadence_app import clock
from cadence_app.calls import change, keys, times
from cadence_app.calls.arm import arm
from cadence_app.calls.value import Delay, Options
from cadence_app.databases import alias_for
from cadence_app.errors import InvalidCall
from cadence_app.models import DelayedCall, transitions
from cadence_app.models.queryset import CallQuerySet
from cadence_app.readonly import require_writable


def owner_of(instance: models.Model, home: str) -> str:
    """Such as `orders.order:17`: the same through a proxy or a subclass."""
    meta: Any = (instance._meta.concrete_model or type(instance))._meta
    while meta.pk.remote_field and meta.pk.remote_field.parent_link:
        meta = meta.pk.related_model._meta
    if not instance._is_pk_set():
        raise InvalidCall(f"This {meta.label} has no primary key. Save it before using its delays.")
    database = "" if home == DEFAULT_DB_ALIAS else f"@{home}"
    pk = instance.pk
    if isinstance(pk, tuple):
        pk = [str(field.to_python(part)) for field, part in zip(meta.pk.fields, pk, strict=True)]
    else:
        pk = meta.pk.to_python(pk)
    return keys.checked("owner", f"{meta.label_lower}{database}:{pk}")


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
    live = list(calls.filter(lane__isnull=False).values_list("pk", "armings"))
    transaction.on_commit(partial(_cancel_unchanged, calls.db, live), home, robust=True)


def _cancel_unchanged(alias: str, live: Sequence[tuple[Any, int]]) -> None:
    for armings in {count for _, count in live}:
        ids = [pk for pk, count in live if count == armings]
        calls = DelayedCall.objects.using(alias).filter(pk__in=ids, armings=armings)
        transitions.cancel_or_halt(clock.now()).apply(calls)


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
        if self._home != self._alias and connections[self._home].in_atomic_block:
            cancel_after_commit(self._home, self.all().filter(slot=slot))
            return False
        return change.cancel_slot(self._alias, slot)

    def reschedule(
        self, name: str, *, after: timedelta | None = None, at: datetime | None = None
    ) -> bool:
        """As `reschedule()`."""
        require_writable("reschedule a call")
        due = times.due(after, at, clock.now())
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

    # Templates must not be able to call these.
    for _method in (arm, cancel, reschedule):
        _method.alters_data = True  # type: ignore[union-attr]
    del _method

    aarm = sync_to_async(arm)
    acancel = sync_to_async(cancel)
    areschedule = sync_to_async(reschedule)
    aget = sync_to_async(get)
