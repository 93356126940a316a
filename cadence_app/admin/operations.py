"""What an operator can do to calls and to schedules."""

from dataclasses import dataclass
from typing import Any

from django import forms
from django.db.models import Q

from cadence_app.admin import display
from cadence_app.admin.forms import RescheduleForm
from cadence_app.admin.paging import Rows
from cadence_app.admin.plans import WAITING
from cadence_app.core import clock
from cadence_app.dispatch.scheduler.plan import CATCH_UP
from cadence_app.models import DelayedCall, Schedule, ScheduleState, State
from cadence_app.models.states import REPLAYABLE
from cadence_app.storage import transitions

ACTIVE, PAUSED, _ = ScheduleState.values
#: Within every database's limit on parameters.
IDS = 500


@dataclass(frozen=True, kw_only=True)
class Operation:
    #: The action's name, and the verb of its permission.
    name: str
    #: The queryset's method, which takes the form's values and returns a count.
    method: str
    #: Each has a place for the rows.
    doing: str
    done: str
    effect: str
    #: The states in which it works, and why it may still not.
    states: tuple[str, ...]
    missed: str
    #: In these it counts for nothing, but is not without effect.
    also: tuple[str, ...] = ()
    #: When a row came within its reach.
    since: str = "armed_at"
    form: type[forms.Form] = forms.Form
    destructive: bool = False

    @property
    def label(self) -> str:
        return self.doing.replace(" {}", "")

    @property
    def reaches_reused_keys(self) -> bool:
        """A row keeps its age when its key is used again, so `within_reach` cannot tell."""
        return self.states != REPLAYABLE

    def suits(self, row: Any) -> bool:
        return row.state in self.states

    def count(self, rows: Rows) -> int:
        """How many it would change."""
        return rows.filter(state__in=self.states).count()

    def warnings(self, rows: Rows, values: dict[str, Any]) -> list[str]:
        """What it does to some of them that the operator may not have meant."""
        return []

    def offered(self, row: Any) -> bool:
        return self.suits(row) or (row.state in self.also and not row.halted)

    def within_reach(self, as_of: int) -> Q:
        return Q(state__in=(*self.states, *self.also), **{f"{self.since}__lte": as_of})

    def apply(self, rows: Any, values: dict[str, Any]) -> int:
        return int(getattr(rows, self.method)(**values))

    def record(self, rows: str, values: dict[str, Any]) -> str:
        """Such as "Rescheduled 3 calls to …", or without the rows."""
        text = self.done.format(rows) if rows else self.done.replace(" {}", "")
        return f"{text} to {display.stamp(values['at'])}" if "at" in values else text


class Reschedule(Operation):
    def warnings(self, rows: Rows, values: dict[str, Any]) -> list[str]:
        waiting, at = rows.filter(state__in=self.states).order_by(), values["at"]
        expired = waiting.filter(expires_at__lt=at).count()
        occurrences = waiting.filter(Q(expires_at=None) | Q(expires_at__gte=at))
        ids = occurrences.filter(schedule_id__isnull=False).values_list("schedule_id", flat=True)
        sooner = Schedule.objects.using(rows.db).filter(next_at__lte=at).exclude(missed=CATCH_UP)
        counts = {
            "will be dropped, having expired by then": expired,
            "will fail unstarted, as the schedule's next occurrence comes first": (
                _count_among(sooner, "pk", list(ids))
            ),
        }
        return [f"{count:,} {fate}." for fate, count in counts.items() if count]


class Replay(Operation):
    def suits(self, row: Any) -> bool:
        expired = row.expires_at and clock.instant(row.expires_at) < clock.now()
        return super().suits(row) and not expired

    def count(self, rows: Rows) -> int:
        """One for each key, unless a call is waiting under it."""
        calls = rows.filter(transitions.replay(clock.now()).where).order_by()
        slots = list(set(calls.filter(slot__isnull=False).values_list("slot", flat=True)))
        taken = _count_among(DelayedCall.objects.using(rows.db).waiting(), "slot", slots)
        return calls.filter(slot__isnull=True).count() + len(slots) - taken


class End(Operation):
    def suits(self, row: Any) -> bool:
        return super().suits(row) and not row.declared

    def count(self, rows: Rows) -> int:
        return super().count(rows.filter(declared_at=None))


def _count_among(rows: Rows, column: str, values: list[Any]) -> int:
    parts = (values[start : start + IDS] for start in range(0, len(values), IDS))
    return sum(rows.filter(**{f"{column}__in": part}).count() for part in parts)


STARTED = "already started or finished"
ON_CALLS = (
    Operation(
        name="cancel",
        method="cancel",
        doing="Cancel {}",
        done="Cancelled {}",
        effect="A cancelled call never starts, and cannot be replayed. One that is running goes "
        "on, but is not retried.",
        states=WAITING,
        also=(State.RUNNING,),
        missed=STARTED,
        destructive=True,
    ),
    Operation(
        name="run",
        method="run_now",
        doing="Run {} now",
        done="Made {} due now",
        effect="A waiting call starts as soon as a worker is free. Lateness counts from now.",
        states=WAITING,
        missed=STARTED,
    ),
    Reschedule(
        name="reschedule",
        method="reschedule",
        doing="Reschedule {}",
        done="Rescheduled {}",
        effect="A waiting call keeps its id and arguments. Lateness counts from the new time.",
        states=WAITING,
        missed=STARTED,
        form=RescheduleForm,
    ),
    Replay(
        name="replay",
        method="replay",
        doing="Replay {}",
        done="Replayed {}",
        effect="A failed, dropped or refused call runs again now, with the same arguments and "
        "fresh attempts.",
        states=REPLAYABLE,
        missed="not failed, dropped or refused; or expired; or its key has a newer call",
        since="finished_at",
    ),
)

ON_SCHEDULES = (
    Operation(
        name="pause",
        method="pause",
        doing="Pause {}",
        done="Paused {}",
        effect="A paused schedule starts nothing. A run in progress goes on, but is not retried.",
        states=(ACTIVE,),
        missed="not active",
        since="created_at",
    ),
    Operation(
        name="resume",
        method="resume",
        doing="Resume {}",
        done="Resumed {}",
        effect="A schedule goes on from its next time. What fell due meanwhile does not run.",
        states=(PAUSED,),
        missed="not paused",
        since="created_at",
    ),
    End(
        name="end",
        method="unschedule",
        doing="End {}",
        done="Ended {}",
        effect="An ended schedule starts nothing, and cannot be resumed from here.",
        states=(ACTIVE, PAUSED),
        missed="already ended, or declared in code",
        since="created_at",
        destructive=True,
    ),
)
