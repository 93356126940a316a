"""The states of a call and of a schedule, and a schedule's policies."""

from django.db import models


class State(models.TextChoices):
    PENDING = "pending"
    SENT = "sent"
    #: It is due, and waits in the table for its turn in a backlog.
    QUEUED = "queued"
    RUNNING = "running"
    DONE = "done"
    REFUSED = "refused"
    FAILED = "failed"
    CANCELLED = "cancelled"
    DROPPED = "dropped"
    SKIPPED = "skipped"


class Lane(models.IntegerChoices):
    """Whether an unfinished call is waiting or running.

    A key has room for one call in each lane. The lanes above `RUNNING` are for retries that wait
    beside the next round that they have armed.
    """

    WAITING = 1
    RUNNING = 2


#: The lower bound lets every database use its partial index.
IS_WAITING = models.Q(lane__gte=Lane.WAITING) & ~models.Q(lane=Lane.RUNNING)
WAITING_STATES = (State.PENDING, State.SENT, State.QUEUED)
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
