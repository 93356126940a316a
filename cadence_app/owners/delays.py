"""`instance.delays`: the calls and schedules that belong to one model instance."""

from datetime import datetime, timedelta
from typing import Unpack

from asgiref.sync import sync_to_async
from celery.canvas import Signature
from django.db import connections, models, router

from cadence_app.calls import change, keys
from cadence_app.calls.arm import arm
from cadence_app.calls.value import Delay, Options
from cadence_app.core import clock, validation
from cadence_app.core.conf import conf
from cadence_app.core.errors import InvalidCall
from cadence_app.core.readonly import require_writable
from cadence_app.models import DelayedCall, Schedule
from cadence_app.models.querysets import CallQuerySet, ScheduleQuerySet
from cadence_app.models.states import Lane
from cadence_app.owners.after_commit import cancel_after_commit, unschedule_after_commit
from cadence_app.owners.database import calls_alias, owned_by
from cadence_app.schedules import stored
from cadence_app.schedules.terms import MissedPolicy, OverlapPolicy, ScheduleOptions, check, draft
from cadence_app.storage import transitions
from cadence_app.storage.on_commit import in_transaction
from cadence_app.storage.owner_names import names_of


class Delays:
    """An instance's calls and schedules. A `name` works as a key, within that instance alone."""

    def __init__(self, instance: models.Model) -> None:
        self._owner_alias = router.db_for_write(type(instance), instance=instance)
        self._calls_alias = calls_alias(instance, self._owner_alias)
        self._model = type(instance)
        self._owners = names_of(instance, self._owner_alias)

    def build(
        self,
        signature: Signature,
        *,
        overdue: timedelta | None,
        name: str | None = None,
        **options: Unpack[Options],
    ) -> Delay:
        """Return what `arm` would arm, as a value for `delay_many`."""
        if "key" in options or "using" in options:
            raise InvalidCall("An instance's call takes name=..., and neither key nor using.")
        options["using"] = self._calls_alias
        delay = Delay(signature, overdue=overdue, **options)
        delay.owned = (self._owner_for(name), name)
        return delay

    def arm(
        self,
        signature: Signature,
        *,
        overdue: timedelta | None,
        name: str | None = None,
        **options: Unpack[Options],
    ) -> DelayedCall:
        """Arm a call that belongs to this instance, as `delay()` does."""
        return arm(self.build(signature, overdue=overdue, name=name, **options))

    def cancel(self, name: str) -> bool:
        """Cancel the call with this name, as `cancel()` does.

        If calls are in another database and the instance's own is in a transaction, the cancel
        waits for that commit. The call may start before then, so this returns False.
        """
        require_writable("cancel a call")
        slots = self._slots(name)
        if self._must_wait_for_commit():
            cancel_after_commit(self._owner_alias, self.all().filter(slot__in=slots))
            return False
        return change.cancel_slots(self._calls_alias, slots)

    def reschedule(
        self, name: str, *, after: timedelta | None = None, at: datetime | None = None
    ) -> bool:
        """Move the call with this name, as `reschedule()` does."""
        require_writable("reschedule a call")
        due = validation.due(after, at, clock.now())
        return change.reschedule_slots(self._calls_alias, self._slots(name), due)

    def get(self, name: str) -> DelayedCall | None:
        """Return the call waiting under this name, if there is one."""
        return self.all().filter(slot__in=self._slots(name), lane=Lane.WAITING).first()

    def pending(self) -> CallQuerySet:
        """Return the instance's waiting calls, in the order in which they fall due."""
        return self.all().waiting()

    def all(self) -> CallQuerySet:
        """Return the instance's calls in any state. Finished ones stay until they are pruned."""
        calls = DelayedCall.objects.using(self._calls_alias).filter(
            owned_by(self._model, self._owners)
        )
        return calls.order_by("due_at", "id")

    def schedule(
        self,
        signature: Signature,
        *,
        name: str,
        missed: MissedPolicy,
        overlap: OverlapPolicy,
        **terms: Unpack[ScheduleOptions],
    ) -> Schedule:
        """Store a schedule that belongs to this instance, as `schedule()` does."""
        require_writable("store a schedule")
        if "key" in terms or "using" in terms:
            raise InvalidCall("An instance's schedule takes name=..., and neither key nor using.")
        identity = stored.identity(self._calls_alias, name, self._owners)
        new = draft(signature, identity, check(missed, overlap, **terms))
        # An unchanged row is written too, or an `unschedule` waiting for the commit would end it.
        return stored.put(self._calls_alias, new, always=self._must_wait_for_commit())

    def unschedule(self, name: str) -> bool:
        """End the schedule with this name. Across databases it waits as `cancel` does."""
        require_writable("end a schedule")
        chosen = self.schedules().filter(name=validation.name("name", name))
        if self._must_wait_for_commit():
            unschedule_after_commit(self._owner_alias, chosen)
            return False
        return bool(chosen.unschedule())

    def schedules(self) -> ScheduleQuerySet:
        """Return the instance's active and paused schedules."""
        return (
            Schedule.objects.using(self._calls_alias)
            .filter(owned_by(self._model, self._owners))
            .in_force()
        )

    def _live(self, name: str) -> CallQuerySet:
        return self.all().filter(transitions.IS_LIVE, name=validation.name("name", name))

    def _slots(self, name: str) -> list[str]:
        """Return the slots of the calls with this name, looking them up if there may be several."""
        if len(self._owners) == 1 and conf().tenant is None:
            return [keys.slot(name, self._owners[0])]
        return sorted(
            {slot.hex for slot in self._live(name).values_list("slot", flat=True) if slot}
        )

    def _owner_for(self, name: str | None) -> str:
        """Return the owner of a new call. One that was armed through a parent is to be replaced."""
        if name is None or len(self._owners) == 1:
            return self._owners[0]
        return self._live(name).values_list("owner", flat=True).first() or self._owners[0]

    def _must_wait_for_commit(self) -> bool:
        return self._owner_alias != self._calls_alias and in_transaction(
            connections[self._owner_alias]
        )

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
