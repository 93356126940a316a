"""The querysets of calls and schedules. Each method that changes rows chooses them once."""

from datetime import datetime, timedelta
from typing import TYPE_CHECKING, Any, ClassVar, Self

from django.db import models
from django.db.models.sql import Query

from cadence_app.core import clock, tenants, validation
from cadence_app.models.states import IS_WAITING, ScheduleState

# This is the one import of a higher layer. It is lazy because storage imports the models.
lazy from cadence_app.storage import querysets as storage

if TYPE_CHECKING:
    from cadence_app.models import DelayedCall, Schedule  # noqa: F401


class AdaptedQuery(Query):
    def get_compiler(self, *args: Any, **kwargs: Any) -> Any:
        compiler = super().get_compiler(*args, **kwargs)
        storage.adapt(compiler)
        return compiler


class GuardedQuerySet[M: models.Model](models.QuerySet[M]):
    """Keeps Django's `update` and `delete` from leaving work that runs when it should not."""

    #: Columns that mean nothing by themselves. Each maps to the column that must change with it,
    #: and to what a caller should use instead.
    dependent_columns: ClassVar[dict[str, tuple[str, str]]]

    def __init__(self, model: Any = None, query: Any = None, *args: Any, **kwargs: Any) -> None:
        super().__init__(model, query or AdaptedQuery(model), *args, **kwargs)

    def update(self, **kwargs: Any) -> int:
        for name, (partner, instead) in self.dependent_columns.items():
            if name in kwargs and partner not in kwargs:
                raise TypeError(
                    f"update() cannot change {name}, as workers would not follow it. Use {instead}."
                )
        return super().update(**kwargs)

    def delete(self) -> tuple[int, dict[str, int]]:
        """Stop the rows' work, and then delete them."""
        if self.query.is_sliced or self.query.combinator or self._fields is not None:  # type: ignore[attr-defined]
            return super().delete()  # Django refuses these in its own words.
        self._result_cache = None
        return self._stop_and_delete()

    def _stop_and_delete(self) -> tuple[int, dict[str, int]]:
        raise NotImplementedError

    # As in Django, a manager has no `delete`, so that deleting everything takes an `all()`.
    delete.queryset_only = True  # type: ignore[attr-defined]


class CallQuerySet(GuardedQuerySet["DelayedCall"]):
    dependent_columns = {
        "state": ("wake_at", "cancel() or replay()"),
        "due_at": ("wake_at", "reschedule() or run_now()"),
        **dict.fromkeys(("key", "owner", "name"), ("slot", "cancel(), and delay() again")),
    }

    def _stop_and_delete(self) -> tuple[int, dict[str, int]]:
        return storage.delete_calls(storage.for_write(self, "delete calls"))

    def waiting(self) -> Self:
        """Return the calls that are pending, sent or queued."""
        return self.filter(IS_WAITING)

    def cancel(self) -> int:
        """Cancel the waiting calls and count them. Running ones will not be retried."""
        return storage.cancel(storage.for_write(self, "cancel calls"))

    def run_now(self) -> int:
        """Make the waiting calls due now and count them. `overdue` counts from now."""
        return storage.reschedule(storage.for_write(self, "run calls now"), clock.now())

    def reschedule(self, *, after: timedelta | None = None, at: datetime | None = None) -> int:
        """Move the waiting calls to one time and count them. `overdue` counts from then."""
        calls = storage.for_write(self, "reschedule calls")
        return storage.reschedule(calls, validation.due(after, at, clock.now()))

    def replay(self) -> int:
        """Run failed, dropped and refused calls again, with fresh attempts, and count them.

        It leaves out calls that are past `expires`, and calls whose key has a waiting call or a
        newer one in this queryset.
        """
        return storage.replay(storage.for_write(self, "replay calls"))

    # Templates must not be able to call these.
    for _method in (cancel, run_now, reschedule, replay):
        _method.alters_data = True  # type: ignore[attr-defined]
    del _method


class ScheduleQuerySet(GuardedQuerySet["Schedule"]):
    dependent_columns = {
        "state": ("wake_at", "pause(), resume() or unschedule()"),
        **dict.fromkeys(
            ("cron", "zone", "every", "intervals", "anchor", "next_at", "expires_at"),
            ("wake_at", "schedule() with the same key"),
        ),
        **dict.fromkeys(("key", "owner", "name"), ("id", "unschedule(), and schedule() again")),
    }

    def _stop_and_delete(self) -> tuple[int, dict[str, int]]:
        return storage.delete_schedules(storage.for_write(self, "delete schedules"))

    def in_force(self) -> Self:
        """Return the schedules that are active or paused."""
        return self.filter(state__in=(ScheduleState.ACTIVE, ScheduleState.PAUSED))

    def pause(self) -> int:
        """Stop the active schedules until they are resumed, and count them."""
        return storage.pause(storage.for_write(self, "pause schedules"))

    def resume(self) -> int:
        """Resume the paused schedules from their next time after now, and count them."""
        return storage.resume(storage.for_write(self, "resume schedules"))

    def unschedule(self) -> int:
        """End the schedules and count them. Those that are declared in code are left alone."""
        return storage.unschedule(storage.for_write(self, "end schedules"))

    # Templates must not be able to call these.
    for _method in (pause, resume, unschedule):
        _method.alters_data = True  # type: ignore[attr-defined]
    del _method


class TenantManager[M: models.Model](models.Manager[M]):
    """While a tenant is current, it holds only that tenant's rows."""

    def get_queryset(self) -> models.QuerySet[M]:
        rows, visible = super().get_queryset(), tenants.visible()
        return rows.filter(visible) if visible else rows


CallManager = TenantManager.from_queryset(CallQuerySet)
ScheduleManager = TenantManager.from_queryset(ScheduleQuerySet)
