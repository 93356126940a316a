"""The rows, and the one place where their state changes."""

from cadence_app.models.call import DelayedCall
from cadence_app.models.mark import Mark
from cadence_app.models.states import State

__all__ = ["DelayedCall", "Mark", "State"]
