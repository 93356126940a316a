"""Lets a call run again beside its next round, which it has armed under its own key.

Any other call that waits under the key is a newer wish, and takes the place of a retry or a replay.
"""

from itertools import count
from typing import Any
from uuid import UUID

from cadence_app.models import DelayedCall
from cadence_app.models.states import Lane
from cadence_app.storage import transitions


def lane_for(using: str, slot: UUID) -> int | None:
    """Return the lane in which a call under this key may wait again, or None if it may not."""
    calls: Any = DelayedCall._base_manager.using(using).filter(slot=slot)
    parents = dict(calls.filter(transitions.IS_WAITING).values_list("lane", "parent_id"))
    if Lane.WAITING not in parents:
        return Lane.WAITING
    if parents[Lane.WAITING] and calls.filter(pk=parents[Lane.WAITING]).exists():
        return next(lane for lane in count(Lane.RUNNING + 1) if lane not in parents)
    return None
