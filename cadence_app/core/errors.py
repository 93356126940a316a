"""The exceptions that Cadence raises, and the one that a target raises."""

from celery.exceptions import Ignore


class InvalidCall(ValueError):
    """The call cannot be armed as written. Nothing was stored."""


class UnknownCall(LookupError):
    """No call was ever armed with this id."""


class ReadOnly(RuntimeError):
    """A call was armed or changed inside `read_only()`."""


class CallFailed(Exception):
    """Celery is given this for a failure that no task raised, as when a call cannot be sent."""


class Refused(Ignore):
    """Raised by a target to end its call as `refused`, with no retry.

    It is an `Ignore` because Celery's `autoretry_for` lets that through, whatever it lists.
    """

    def __init__(self, reason: str = "") -> None:
        super().__init__(reason)
        self.reason = reason
