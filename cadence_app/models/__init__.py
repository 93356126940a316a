"""The rows, and the one place where their state changes."""

from cadence_app.models.call import DelayedCall
from cadence_app.models.mark import Mark
from cadence_app.models.schedule import Schedule
from cadence_app.models.states import ScheduleState, State

__all__ = ["DelayedCall", "Mark", "Schedule", "ScheduleState", "State"]
