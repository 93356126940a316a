"""A Django signal for each way in which a call, or an attempt at it, can end.

Each is sent with `outcome`, an `Outcome`, in the process where it happened.
"""

from dataclasses import dataclass
from datetime import datetime, timedelta
from uuid import UUID

from django.dispatch import Signal

call_done = Signal()
call_retrying = Signal()
call_refused = Signal()
call_failed = Signal()
call_dropped = Signal()
call_skipped = Signal()
call_cancelled = Signal()

BY_KIND = {
    "done": call_done,
    "retrying": call_retrying,
    "refused": call_refused,
    "failed": call_failed,
    "dropped": call_dropped,
    "skipped": call_skipped,
    "cancelled": call_cancelled,
}
#: Every signal above, so that `@receiver(ALL)` connects to all of them.
ALL = tuple(BY_KIND.values())


@dataclass(frozen=True, kw_only=True, slots=True)
class Outcome:
    """What happened to a call or to one attempt. It holds none of the call's arguments."""

    #: The call's new state, or "retrying".
    kind: str
    id: UUID
    task: str
    #: The alias of the call's database.
    using: str
    due_at: datetime
    #: How many times the call has started so far.
    attempt: int = 0
    #: How late this attempt started, or the call was when it was dropped.
    lateness: timedelta | None = None
    #: How long the attempt ran. It is None unless this outcome ends an attempt.
    duration: timedelta | None = None
    reason: str | None = None
    retry_at: datetime | None = None
