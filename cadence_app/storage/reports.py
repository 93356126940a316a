"""The ends of which Celery is still owed the news. `dispatch.celery_ends` gives it."""

from cadence_app.celeryapp import ends, registry
from cadence_app.celeryapp.ends import End
from cadence_app.core import clock
from cadence_app.models import DelayedCall, Mark
from cadence_app.storage.selection import Calls

#: The mark by which a worker says that it sends task events, which a monitor may turn on at will.
EVENTS = "events"


def note_events(using: str) -> None:
    Mark.objects.using(using).put(EVENTS, clock.now())


def ends_of(calls: Calls, limit: int | None = None) -> list[End]:
    """Return the calls as Celery would be told of them. A payload is read only if it is used."""
    rows: list[DelayedCall] = list(calls.defer("payload", "history")[:limit])
    if not rows:
        return []
    noted = Mark.objects.using(calls.db).when(EVENTS)
    events = noted is not None or ends.wants_events(registry.celery_app())
    return [End(call, events) for call in rows]
