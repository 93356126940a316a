"""Changes to any number of calls. Each chooses its calls once."""

from contextlib import suppress
from datetime import datetime, timedelta
from typing import TYPE_CHECKING, Any, Self

from django.db import IntegrityError, connections, models, router, transaction
from django.db.models.sql import Query
from django.dispatch import Signal

from cadence_app.core import clock, validation
from cadence_app.core.readonly import require_writable
lazy from cadence_app.storage import cancels, statements, transitions
lazy from cadence_app.storage.backends import BACKENDS, get_backend
lazy from cadence_app.storage.selection import among, require_supported

if TYPE_CHECKING:
    from cadence_app.models.call import DelayedCall  # noqa: F401

REPLAY_TRIES = 10
REPLAY_BATCH = 5000

#: Sent with `using` when a queryset has made calls due. The sweep's side listens.
made_due = Signal()


def apply(change: transitions.Change, calls: CallQuerySet) -> int:
    return get_backend(connections[calls.db]).apply(change, calls)


def unblocked(calls: CallQuerySet) -> CallQuerySet:
    """Those that wait for no earlier call under their key to end."""
    return calls.filter(get_backend(connections[calls.db]).unblocked(calls.db))


class CallQuery(Query):
    def get_compiler(self, *args: Any, **kwargs: Any) -> Any:
        compiler = super().get_compiler(*args, **kwargs)
        if compiler.connection.vendor in BACKENDS:
            get_backend(compiler.connection).adapt(compiler)
        return compiler


class CallQuerySet(models.QuerySet["DelayedCall"]):
    def __init__(self, model: Any = None, query: Any = None, *args: Any, **kwargs: Any) -> None:
        super().__init__(model, query or CallQuery(model), *args, **kwargs)

    def waiting(self) -> Self:
        return self.filter(transitions.IS_WAITING)

    def cancel(self) -> int:
        """Cancel the waiting calls and count them. Running ones will not be retried."""
        return cancels.every(self._to_change("cancel calls"))

    def run_now(self) -> int:
        """Make the waiting calls due now and count them. `overdue` counts from now."""
        calls = self._to_change("run calls now")
        return calls._announce(apply(transitions.reschedule(clock.now()), calls))

    def reschedule(self, *, after: timedelta | None = None, at: datetime | None = None) -> int:
        """Move the waiting calls to one time and count them. `overdue` counts from then."""
        calls, due = self._to_change("reschedule calls"), validation.due(after, at, clock.now())
        return calls._announce(apply(transitions.reschedule(due), calls))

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
        connection, now, count = connections[self.db], clock.now(), 0
        chosen = among(transitions.replay(now), self)
        with transaction.atomic(self.db):  # Through a pooler, a cursor lasts no longer.
            rows = chosen.order_by("armed_at", "id").values_list("id", "slot").iterator()
            newest = list({slot or pk: (pk.hex, slot and slot.hex) for pk, slot in rows}.values())
            for start in range(0, len(newest), REPLAY_BATCH):
                ids, slots = zip(*newest[start : start + REPLAY_BATCH], strict=True)
                get_backend(connection).hold_keys(connection, list(filter(None, slots)))
                count += len(statements.replay(self.db, now=now, ids=ids))
        return count

    def _to_change(self, action: str) -> Self:
        require_writable(action)
        alias = self._db or router.db_for_write(self.model)  # type: ignore[attr-defined]
        require_supported(calls := self.using(alias))
        return calls

    def _announce(self, count: int) -> int:
        if count:
            made_due.send(self.model, using=self.db)
        return count

    # Templates must not be able to call these.
    for _method in (cancel, run_now, reschedule, replay):
        _method.alters_data = True  # type: ignore[attr-defined]
    del _method
