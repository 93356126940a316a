"""Changes to any number of calls, each in a fixed number of statements."""

from typing import TYPE_CHECKING, Self

from django.db import IntegrityError, models, router, transaction
from django.db.models import Exists, OuterRef
from django.db.models.functions import RowNumber
from django.dispatch import Signal

from cadence_app import clock
from cadence_app.models import transitions
from cadence_app.readonly import require_writable

if TYPE_CHECKING:
    from cadence_app.models.call import DelayedCall  # noqa: F401

#: Sent with `using` when a queryset has made calls due. The sweep's side listens.
made_due = Signal()


class CallQuerySet(models.QuerySet["DelayedCall"]):
    def waiting(self) -> Self:
        return self.filter(transitions.WAITING)

    def cancel(self) -> int:
        """Cancel the waiting calls and count them. Running ones will not be retried."""
        calls, now = self._to_change("cancel calls"), clock.now()
        with transaction.atomic(calls.db):
            count = transitions.cancel(now).apply(calls)
            transitions.cancel_or_halt(now).apply(calls)
        return count

    def run_now(self) -> int:
        """Make the waiting calls due now and count them. `overdue` counts from now."""
        calls = self._to_change("run calls now")
        return calls._announce(transitions.reschedule(clock.now()).apply(calls))

    def replay(self) -> int:
        """Run failed, dropped and refused calls again, with fresh attempts, and count them.

        Left out are calls past `expires`, and calls whose key has a waiting or a newer chosen call.
        """
        calls = self._to_change("replay calls")
        try:
            return calls._announce(calls._replay())
        except IntegrityError:
            # One of the keys was armed meanwhile. The second try sees that call.
            return calls._announce(calls._replay())

    def _replay(self) -> int:
        replay, slot = transitions.replay(clock.now()), OuterRef("slot")
        keyed = self.filter(replay.where, slot__isnull=False).order_by()
        newest = keyed.annotate(
            place=models.Window(RowNumber(), partition_by="slot", order_by=("-armed_at", "-id"))
        ).filter(place=1)
        taken = Exists(self.model.objects.filter(transitions.WAITING, slot=slot))
        with transaction.atomic(self.db):
            count = replay.only(~taken, pk__in=newest.values("pk")).apply(self)
            return count + replay.only(slot__isnull=True).apply(self)

    def _to_change(self, action: str) -> Self:
        require_writable(action)
        return self.using(self._db or router.db_for_write(self.model))  # type: ignore[attr-defined]

    def _announce(self, count: int) -> int:
        if count:
            made_due.send(self.model, using=self.db)
        return count

    # Templates must not be able to call these.
    for _method in (cancel, run_now, replay):
        _method.alters_data = True  # type: ignore[attr-defined]
    del _method
