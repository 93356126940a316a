"""The one clock. Inside Cadence an instant or a span is a whole number of microseconds."""

from contextvars import ContextVar
from datetime import UTC, datetime, timedelta

from django.utils import timezone

SECOND = 1_000_000
EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
MICROSECOND = timedelta(microseconds=1)

#: How far this host's clock is ahead of the database's, while a sweep allows for that. Either clock
#: may be the wrong one. So `now` is then the earlier of the two, by which nothing is dropped, given
#: up or deleted too soon, and calls are sent by the later, as workers hold them until their time.
skew = ContextVar("cadence_skew", default=0)


def span(value: timedelta) -> int:
    # The base class does the arithmetic, as a subclass such as pendulum's may get it wrong.
    return timedelta.__floordiv__(value, MICROSECOND)


def instant(value: datetime) -> int:
    """Return microseconds since the epoch.

    A naive value is local time, as under `USE_TZ = False`.
    """
    return datetime.__sub__(value if value.tzinfo else value.astimezone(), EPOCH) // MICROSECOND


def now() -> int:
    ahead = skew.get()
    return instant(timezone.now()) - (ahead if ahead > 0 else 0)


def to_timedelta(value: int) -> timedelta:
    return timedelta(0, 0, value)


def to_datetime(value: int) -> datetime:
    return EPOCH + timedelta(0, 0, value)


# The limits lie a day inside what `datetime` can hold, so that any zone can show a due time.
EARLIEST = instant(datetime(1, 1, 2, tzinfo=UTC))
LATEST = instant(datetime(9999, 12, 30, tzinfo=UTC))
