"""The states of a call."""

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


class Lane(models.IntegerChoices):
    """Where a live call stands. A key has room for one call in each lane."""

    WAITING = 1
    RUNNING = 2


REPLAYABLE = (State.FAILED, State.DROPPED, State.REFUSED)
