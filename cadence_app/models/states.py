"""The states of a call and of a schedule, and a schedule's policies."""

from django.db import models


class State(models.TextChoices):
    PENDING = "pending"
    SENT = "sent"
    RUNNING = "running"
    DONE = "done"
    REFUSED = "refused"
    FAILED = "failed"
    CANCELLED = "cancelled"
    DROPPED = "dropped"
    SKIPPED = "skipped"


class Lane(models.IntegerChoices):
    """Whether an unfinished call is waiting or running.

    A key has room for one call in each lane. The lanes below `WAITING` are for retries that wait
    beside the next round that they have armed, so a call is waiting if its lane is at most that.
    """

    WAITING = 1
    RUNNING = 2


#: The ranges of lanes of the calls that wait, and of those that wait or run. MongoDB uses its
#: partial index only for a range with a lower bound.
WAITING_LANES, LIVE_LANES = (-30_000, Lane.WAITING.value), (-30_000, Lane.RUNNING.value)
REPLAYABLE = (State.FAILED, State.DROPPED, State.REFUSED)


class ScheduleState(models.TextChoices):
    ACTIVE = "active"
    PAUSED = "paused"
    ENDED = "ended"


class Missed(models.TextChoices):
    """What becomes of the occurrences whose time passed while nothing could run."""

    DROP = "drop"
    LATEST = "latest"
    CATCH_UP = "catch_up"


class Overlap(models.TextChoices):
    """What becomes of an occurrence that falls due while the last one is running."""

    SKIP = "skip"
    QUEUE = "queue"
