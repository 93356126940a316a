"""The rows that assertions look at, including those pruned while a long timeline ran."""

from uuid import UUID

from django.db.models import Q

from cadence_app.core import clock
from cadence_app.core.conf import conf
from cadence_app.dispatch.scheduler import sync
from cadence_app.models import DelayedCall, Schedule
from cadence_app.models.states import ScheduleState
from cadence_app.storage import databases, transitions


class History:
    def __init__(self, start: int) -> None:
        self._start = start
        self._pruned: dict[UUID, DelayedCall] = {}

    def keep_what_will_be_pruned(self) -> None:
        before = clock.now() - conf().retention
        if before > self._start:
            self._pruned |= {call.pk: call for call in _calls(Q(finished_at__lt=before))}

    def calls(self) -> list[DelayedCall]:
        return _by_due_time([*(self._pruned | {call.pk: call for call in _calls(Q())}).values()])

    def waiting(self) -> list[DelayedCall]:
        return _by_due_time(_calls(transitions.IS_WAITING))

    def schedules(self) -> list[Schedule]:
        """Return the schedules in force. Declared ones are stored first, as a sweep would do."""
        found: list[Schedule] = []
        for alias in databases.aliases():
            for region in conf().regions:
                sync.sync_declarations(alias, region)
            found += Schedule.objects.using(alias).exclude(state=ScheduleState.ENDED)
        return sorted(found, key=str)


def _calls(condition: Q) -> list[DelayedCall]:
    aliases = databases.aliases()
    return [call for each in aliases for call in DelayedCall.objects.using(each).filter(condition)]


def _by_due_time(calls: list[DelayedCall]) -> list[DelayedCall]:
    return sorted(calls, key=lambda call: (call.due_at, call.pk))
