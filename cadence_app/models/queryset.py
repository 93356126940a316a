"""Changes to any number of calls, each in one statement, which chooses its calls once."""

from contextlib import suppress
from typing import TYPE_CHECKING, Any, Self

from django.core.exceptions import EmptyResultSet
from django.db import IntegrityError, connections, models, router, transaction
from django.db.models import Exists, OuterRef, Window
from django.db.models.functions import Coalesce, RowNumber
from django.db.models.sql import UpdateQuery
from django.dispatch import Signal

from cadence_app import clock
from cadence_app.models import transitions
from cadence_app.models.dialects import dialect
from cadence_app.models.states import State
from cadence_app.readonly import require_writable

if TYPE_CHECKING:
    from cadence_app.models.call import DelayedCall  # noqa: F401

REPLAY_TRIES = 10

#: Sent with `using` when a queryset has made calls due. The sweep's side listens.
made_due = Signal()


class CallQuerySet(models.QuerySet["DelayedCall"]):
    def waiting(self) -> Self:
        return self.filter(transitions.WAITING)

    def cancel(self) -> int:
        """Cancel the waiting calls and count them. Running ones will not be retried."""
        calls, now = self._to_change("cancel calls"), clock.now()
        change = transitions.cancel_or_halt(now)
        query: Any = change.among(calls).query.chain(UpdateQuery)
        query.add_update_values(change.set)
        query.clear_select_clause()
        connection = connections[calls.db]
        try:
            text, params = query.get_compiler(calls.db).as_sql()
        except EmptyResultSet:
            return 0
        counting = dialect(connection).count_changed.format(text, f"state = '{State.CANCELLED}'")
        with transaction.mark_for_rollback_on_error(calls.db), connection.cursor() as cursor:
            cursor.execute(counting, params)
            return sum(count for (count,) in cursor)

    def run_now(self) -> int:
        """Make the waiting calls due now and count them. `overdue` counts from now."""
        calls = self._to_change("run calls now")
        return calls._announce(transitions.reschedule(clock.now()).apply(calls))

    def replay(self) -> int:
        """Run failed, dropped and refused calls again, with fresh attempts, and count them.

        Left out are calls past `expires`, and calls whose key has a waiting or a newer chosen call.
        """
        calls = self._to_change("replay calls")
        for _ in range(REPLAY_TRIES - 1):
            # One of the keys may be armed meanwhile. The next try sees that call.
            with suppress(IntegrityError):
                return calls._announce(calls._replay())
        return calls._announce(calls._replay())

    def _replay(self) -> int:
        replay, calls = transitions.replay(clock.now()), self.model.objects.using(self.db)
        place = Window(RowNumber(), Coalesce("slot", "id"), order_by=("-armed_at", "-id"))
        newest = replay.among(self).annotate(place=place).filter(place=1)
        taken = Exists(calls.filter(transitions.WAITING, slot=OuterRef("slot")))
        with transaction.atomic(self.db):
            return replay.only(~taken).apply(newest)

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
