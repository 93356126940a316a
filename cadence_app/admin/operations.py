"""What an operator can do to calls and to schedules."""

from dataclasses import dataclass
from itertools import batched
from typing import Any

from django import forms
from django.db.models import Q

from cadence_app.admin import display
from cadence_app.admin.forms import RescheduleForm
from cadence_app.admin.paging import Rows
from cadence_app.core import clock
from cadence_app.dispatch.scheduler.plan import CATCH_UP
from cadence_app.models import DelayedCall, Schedule, ScheduleState, State
from cadence_app.models.states import REPLAYABLE, WAITING_STATES
from cadence_app.storage import rounds, transitions

ACTIVE, PAUSED, _ = ScheduleState.values
#: An `IN` list of this length is within every database's limit on parameters.
MAX_IN_LIST = 500


@dataclass(frozen=True, kw_only=True)
class Operation:
    #: This is the action's name, and the verb of its permission.
    name: str
    #: This queryset method takes the form's values and returns the number of rows changed.
    method: str
    #: Both texts have a `{}` for the rows, as in "Cancel {}" and "Cancelled {}".
    prompt: str
    past_tense: str
    #: The confirmation explains the operation with this text.
    effect: str
    #: The operation changes rows in these states.
    states: tuple[str, ...]
    #: This text says why a selected row may be left unchanged.
    too_late_reason: str
    #: A call in one of these states is not counted as changed, but loses its retries.
    halts: tuple[str, ...] = ()
    #: This field holds the time at which a row became eligible for the operation.
    since_field: str = "armed_at"
    form: type[forms.Form] = forms.Form
    destructive: bool = False

    @property
    def label(self) -> str:
        return self.prompt.replace(" {}", "")

    @property
    def reaches_reused_keys(self) -> bool:
        """Whether `eligible` can match a replacement, which keeps the replaced row's age."""
        return self.states != REPLAYABLE

    def applies_to(self, row: Any) -> bool:
        return row.state in self.states

    def count(self, rows: Rows) -> int:
        """Count the rows that the operation would change."""
        return rows.filter(state__in=self.states).count()

    def warnings(self, rows: Rows, values: dict[str, Any]) -> list[str]:
        """Describe the effects on some of the rows that the operator may not intend."""
        return []

    def is_offered(self, row: Any) -> bool:
        return self.applies_to(row) or (row.state in self.halts and not row.halted)

    def eligible(self, as_of: int) -> Q:
        """Match the rows that the operation affects, except those newer than `as_of`."""
        return Q(state__in=(*self.states, *self.halts), **{f"{self.since_field}__lte": as_of})

    def apply(self, rows: Any, values: dict[str, Any]) -> int:
        return int(getattr(rows, self.method)(**values))

    def describe(self, rows: str, values: dict[str, Any]) -> str:
        """Return a text such as "Rescheduled 3 calls to …". `rows` may be empty."""
        text = self.past_tense.format(rows) if rows else self.past_tense.replace(" {}", "")
        return f"{text} to {display.timestamp(values['at'])}" if "at" in values else text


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
    def applies_to(self, row: Any) -> bool:
        expired = row.expires_at and clock.instant(row.expires_at) < clock.now()
        return super().applies_to(row) and not expired

    def count(self, rows: Rows) -> int:
        """Count calls that share a key as one, or as none if a newer call waits under the key."""
        calls = rows.filter(transitions.replay(clock.now()).where).order_by()
        slots = list(set(calls.filter(slot__isnull=False).values_list("slot", flat=True)))
        waiting = DelayedCall.objects.using(rows.db).filter(transitions.IS_REPLACEABLE)
        taken = _count_among(waiting.filter(parent_id=None), "slot", slots)
        for some in batched(slots, 500):
            rounds_armed = waiting.filter(slot__in=some).exclude(parent_id=None).values_list("slot")
            taken += sum(rounds.lane_for(rows.db, slot) is None for (slot,) in rounds_armed if slot)
        return calls.filter(slot__isnull=True).count() + len(slots) - taken


class End(Operation):
    def applies_to(self, row: Any) -> bool:
        return super().applies_to(row) and not row.declared

    def count(self, rows: Rows) -> int:
        return super().count(rows.filter(declared_at=None))


def _count_among(rows: Rows, column: str, values: list[Any]) -> int:
    parts = batched(values, MAX_IN_LIST, strict=False)
    return sum(rows.filter(**{f"{column}__in": part}).count() for part in parts)


ALREADY_STARTED = "already started or finished"
CALL_OPERATIONS = (
    Operation(
        name="cancel",
        method="cancel",
        prompt="Cancel {}",
        past_tense="Cancelled {}",
        effect="A cancelled call never starts, and cannot be replayed. One that is running goes "
        "on, but is not retried.",
        states=WAITING_STATES,
        halts=(State.RUNNING,),
        too_late_reason=ALREADY_STARTED,
        destructive=True,
    ),
    Operation(
        name="run",
        method="run_now",
        prompt="Run {} now",
        past_tense="Made {} due now",
        effect="A waiting call starts as soon as a worker is free. Lateness counts from now.",
        states=WAITING_STATES,
        too_late_reason=ALREADY_STARTED,
    ),
    Reschedule(
        name="reschedule",
        method="reschedule",
        prompt="Reschedule {}",
        past_tense="Rescheduled {}",
        effect="A waiting call keeps its id and arguments. Lateness counts from the new time.",
        states=WAITING_STATES,
        too_late_reason=ALREADY_STARTED,
        form=RescheduleForm,
    ),
    Replay(
        name="replay",
        method="replay",
        prompt="Replay {}",
        past_tense="Replayed {}",
        effect="A failed, dropped or refused call runs again now, with the same arguments and "
        "fresh attempts.",
        states=REPLAYABLE,
        too_late_reason="not failed, dropped or refused; or expired; or its key has a newer call",
        since_field="finished_at",
    ),
)

SCHEDULE_OPERATIONS = (
    Operation(
        name="pause",
        method="pause",
        prompt="Pause {}",
        past_tense="Paused {}",
        effect="A paused schedule starts nothing. A run in progress goes on, but is not retried.",
        states=(ACTIVE,),
        too_late_reason="not active",
        since_field="created_at",
    ),
    Operation(
        name="resume",
        method="resume",
        prompt="Resume {}",
        past_tense="Resumed {}",
        effect="A schedule goes on from its next time. What fell due meanwhile does not run.",
        states=(PAUSED,),
        too_late_reason="not paused",
        since_field="created_at",
    ),
    End(
        name="end",
        method="unschedule",
        prompt="End {}",
        past_tense="Ended {}",
        effect="An ended schedule starts nothing, and cannot be resumed from here.",
        states=(ACTIVE, PAUSED),
        too_late_reason="already ended, or declared in code",
        since_field="created_at",
        destructive=True,
    ),
)
