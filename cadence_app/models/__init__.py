"""Cadence's models. Their rows change only through `cadence_app.storage`."""

from cadence_app.models.call import DelayedCall
from cadence_app.models.mark import Mark
from cadence_app.models.schedule import Schedule
from cadence_app.models.states import ScheduleState, State

__all__ = ["DelayedCall", "Mark", "Schedule", "ScheduleState", "State"]
