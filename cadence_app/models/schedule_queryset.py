"""Changes to any number of schedules."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, Self

from django.db import connections, models, router, transaction
from django.dispatch import Signal

from cadence_app.core.readonly import require_writable
from cadence_app.models.queryset import CallQuery
from cadence_app.models.states import ScheduleState
lazy from cadence_app.storage import schedule_rows
lazy from cadence_app.storage.backends import Connection, get_backend
lazy from cadence_app.storage.selection import require_supported

if TYPE_CHECKING:
    from cadence_app.models.schedule import Schedule  # noqa: F401

#: Sent with `using` and `rows` when schedules have a new next occurrence, which may be near.
started = Signal()


class ScheduleQuerySet(models.QuerySet["Schedule"]):
    def __init__(self, model: Any = None, query: Any = None, *args: Any, **kwargs: Any) -> None:
        super().__init__(model, query or CallQuery(model), *args, **kwargs)

    def in_force(self) -> Self:
        """Those that are active or paused."""
        return self.filter(state__in=(ScheduleState.ACTIVE, ScheduleState.PAUSED))

    def pause(self) -> int:
        """Stop the active ones until they are resumed, and count them."""
        return self._change("pause schedules", schedule_rows.pause)

    def resume(self) -> int:
        """Go on with the paused ones, from their next time after now, and count them."""
        return self._change("resume schedules", schedule_rows.resume)

    def unschedule(self) -> int:
        """End them and count them. Those that are declared in code are left alone."""
        return self._change("end schedules", schedule_rows.unschedule)

    def _change(
        self,
        action: str,
        change: Callable[[Connection, Sequence[str]], list[schedule_rows.ScheduleRow]],
    ) -> int:
        require_writable(action)
        alias = self._db or router.db_for_write(self.model)  # type: ignore[attr-defined]
        require_supported(chosen := self.using(alias))
        connection, count = connections[alias], 0
        # Sorted, so that two such changes take their locks in one order.
        if not (ids := sorted({pk.hex for pk in chosen.values_list("pk", flat=True)})):
            return 0
        with transaction.atomic(alias):
            for start in range(0, len(ids), schedule_rows.BATCH):
                some = partial(change, connection, ids[start : start + schedule_rows.BATCH])
                rows = get_backend(connection).atomically(connection, some)
                started.send(self.model, using=alias, rows=rows)
                count += len(rows)
        return count

    # Templates must not be able to call these.
    for _method in (pause, resume, unschedule):
        _method.alters_data = True  # type: ignore[attr-defined]
    del _method
