"""What the running target may know about its call."""

from collections.abc import Mapping
from contextvars import ContextVar
from datetime import datetime
from typing import Any, NamedTuple
from uuid import UUID, uuid5

from cadence_app.core import clock


class CurrentCall:
    """One attempt at a call. `attempt` counts from 1."""

    __slots__ = ("_row", "attempt")

    def __init__(self, row: Any) -> None:
        """`row` is what the call's start returned."""
        self._row, self.attempt = row, int(row.attempt)

    @property
    def id(self) -> UUID:
        return UUID(self._row.id)

    @property
    def due_at(self) -> datetime:
        return clock.to_datetime(self._row.own_time)

    @property
    def idempotency_key(self) -> UUID:
        """Return a value that is the same for every attempt at this work, and for no other work.

        The id is not that, because a call that replaces another under its key keeps the id.
        """
        row = self._row
        if row.occurs_at is not None:
            # After a failover, the same occurrence may be armed again with another id.
            return uuid5(UUID(row.slot), str(row.occurs_at))
        return self.id if row.armings == 1 else uuid5(self.id, str(row.armings))

    def __repr__(self) -> str:
        return f"<call {self._row.id}, attempt {self.attempt}>"


class RunningTask(NamedTuple):
    #: The call is None in a batched target, which is handed its calls.
    call: CurrentCall | None
    task: str
    #: The tasks that led to this one, in JSON.
    trail: str | None
    #: In a batched target, the id of each call that has a key, by its slot.
    keyed_calls: Mapping[str, str] = {}


running_task: ContextVar[RunningTask | None] = ContextVar("cadence_scope", default=None)


def current_call() -> CurrentCall | None:
    """Return the running call, with its `id`, `due_at` and `attempt`, or None outside a target."""
    current = running_task.get()
    return current.call if current else None
