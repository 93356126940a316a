"""What an operator can do to calls and to schedules."""

from dataclasses import dataclass
from typing import Any

from django import forms
from django.db.models import Q

from cadence_app import clock
from cadence_app.admin import display
from cadence_app.admin.forms import RescheduleForm
from cadence_app.admin.plans import WAITING
from cadence_app.models import ScheduleState, State
from cadence_app.models.states import REPLAYABLE

ACTIVE, PAUSED, _ = ScheduleState.values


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

    def suits(self, row: Any) -> bool:
        if self.name == "replay" and row.expires_at and clock.instant(row.expires_at) < clock.now():
            return False
        return row.state in self.states and not (self.name == "end" and row.declared)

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
    Operation(
        name="reschedule",
        method="reschedule",
        doing="Reschedule {}",
        done="Rescheduled {}",
        effect="A waiting call keeps its id and arguments. Lateness counts from the new time.",
        states=WAITING,
        missed=STARTED,
        form=RescheduleForm,
    ),
    Operation(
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
    Operation(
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
