"""What the running target may know about its call."""

from contextvars import ContextVar
from datetime import datetime
from typing import NamedTuple
from uuid import UUID

from cadence_app.core import clock


class CurrentCall:
    """One attempt at a call. `attempt` counts from 1."""

    __slots__ = ("_due", "_id", "attempt")

    def __init__(self, call_id: str, due: int, attempt: int) -> None:
        self._id, self._due, self.attempt = call_id, due, attempt

    @property
    def id(self) -> UUID:
        return UUID(self._id)

    @property
    def due_at(self) -> datetime:
        return clock.to_datetime(self._due)

    def __repr__(self) -> str:
        return f"<call {self._id}, attempt {self.attempt}>"


class RunningTask(NamedTuple):
    #: The call is None in a batched target, which is handed its calls.
    call: CurrentCall | None
    task: str
    #: The tasks that led to this one, in JSON.
    trail: str | None


running_task: ContextVar[RunningTask | None] = ContextVar("cadence_scope", default=None)


def current_call() -> CurrentCall | None:
    """Return the running call, with its `id`, `due_at` and `attempt`, or None outside a target."""
    current = running_task.get()
    return current.call if current else None
