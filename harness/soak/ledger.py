"""What the soak did and what Cadence answered. All times are seconds since the epoch."""

from dataclasses import dataclass, field
from uuid import UUID


@dataclass(kw_only=True)
class Entry:
    """One call, as its caller knows it."""

    label: str
    due: float
    overdue: float | None = None
    attempts: int = 5
    id: UUID | None = None
    moved_to: float | None = None
    moved_at: float | None = None
    """When `reschedule` answered `True`."""
    withdrawn_at: float | None = None
    """When it was told that the call will not start: cancelled, replaced, or not kept."""
    too_late_at: float | None = None
    """When a cancel or a newer call under its key found it started. It is then not retried."""
    unknown: str | None = None
    """The operation that raised, so that nobody knows whether it committed."""


@dataclass(frozen=True, kw_only=True)
class Fault:
    kind: str
    began: float
    ended: float
    killed: frozenset[int] = frozenset()
    """The worker processes that it killed."""
    database_down: bool = False


@dataclass
class Ledger:
    entries: list[Entry] = field(default_factory=list)
    faults: list[Fault] = field(default_factory=list)
