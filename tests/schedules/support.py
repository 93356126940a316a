from datetime import UTC, datetime
from uuid import uuid4

from cadence_app import schedule
from cadence_app.models import DelayedCall, Schedule
from tests.sample.tasks import note, runs
from tests.support import HOUR

START = datetime(2027, 1, 4, 12, tzinfo=UTC)


def hourly(signature=None, key="k", **terms):
    timing = {} if "cron" in terms else {"every": HOUR}
    terms = {"missed": "latest", "overlap": "skip", **timing, **terms}
    return schedule(signature or note.s("a"), key=key, **terms)


def due(unit=HOUR):
    """The time that each start was told is its own."""
    return [(run.call.due_at - START) / unit for run in runs]


def began(unit=HOUR):
    return [(run.at - START) / unit for run in runs]


def history(unit=HOUR):
    calls = DelayedCall.objects.order_by("occurs_at", "id")
    return [((call.occurs_at - START) / unit, call.state) for call in calls]


def lasting(timeline, duration, only=None):
    """An action that takes that long, while sweeps go on and its worker keeps the lease."""

    def action(_):
        if only is None or len(runs) in only:
            running = DelayedCall.objects.filter(state="running")
            running.update(wake_at=timeline.now + duration + HOUR)
            timeline.advance(duration)

    return action


def store_many(count):
    """Copies of one hourly schedule, more quickly than one by one."""
    first = Schedule.objects.filter(pk=hourly().pk).values().get()
    Schedule.objects.bulk_create(
        Schedule(**first | {"id": uuid4(), "key": f"k{number}"}) for number in range(1, count)
    )
