"""What may go on once a call has ended: the next call under its key, or of its schedule."""

from collections.abc import Mapping

from django.dispatch import Signal

from cadence_app.core import clock
from cadence_app.dispatch import on_commit
from cadence_app.storage import statements
from cadence_app.storage.connection import internal_connection

#: Sent with `using` and the `ids` of the schedules. A receiver answers False to be asked again.
occurrences_ended = Signal()


def wake(alias: str, slots: Mapping[str, bool]) -> bool:
    """`slots` says of each whether it is a schedule's. False if it should be tried again."""
    now = clock.now()
    with internal_connection(alias) as using:
        rows = statements.release_queued(using, slots=list(slots), until=now)
    if rows:
        on_commit.send_if_near(alias, now, [call_id for (call_id,) in rows])
    ids = [slot.replace("-", "") for slot, recurs in slots.items() if recurs]
    return not ids or all(done for _, done in occurrences_ended.send(None, using=alias, ids=ids))
