"""Finds what came last under each key, so that an older message that comes later has no effect."""

from collections.abc import Iterable, Sequence
from typing import Any

from django.db import IntegrityError
from django.db.models import Q

from cadence_app.celeryapp import payload
from cadence_app.core import clock
from cadence_app.gateway.changes import CallChange, Stamp
from cadence_app.gateway.headers import MILLISECOND
from cadence_app.models import DelayedCall, Mark
from cadence_app.storage import transitions

#: A client's clock may be this far ahead, as when it gives its local time as UTC.
CLOCK_ERROR = 86_400 * clock.SECOND


def stamps(calls: Any) -> dict[str | None, Stamp]:
    """Return the stamp of each of a queryset's calls, by its slot."""
    stored = {
        slot.hex: payload.decode(text)[1] for slot, text in calls.values_list("slot", "payload")
    }
    return {
        slot: Stamp(kwargs.get("sent"), kwargs.get("received"), kwargs.get("id"))
        for slot, kwargs in stored.items()
    }


def last_started(alias: str, changes: Sequence[CallChange]) -> dict[str | None, Stamp]:
    """Return the stamp of the last call under each key that no longer waits.

    A call that ended before a message was sent cannot be newer, which bounds a busy key's history.
    """
    sent = [change.stamp.sent * MILLISECOND for change in changes if change.stamp.sent]
    since = min(*sent, *(change.stamp.received or 0 for change in changes), clock.now())
    calls = DelayedCall.objects.using(alias)
    # No index finds a finished call by its slot alone.
    history = calls.filter(
        transitions.IS_RUNNING | Q(finished_at__gte=since - CLOCK_ERROR),
        owner__in=[change.owner for change in changes],
        slot__in=[change.slot for change in changes],
    )
    last = dict(sorted(history.values_list("slot", "pk")))
    return stamps(calls.filter(pk__in=last.values()))


def _mark_name(change: CallChange) -> str:
    return f"gateway:cancel:{change.slot}"


def last_cancels(alias: str, changes: Iterable[CallChange]) -> dict[str | None, Stamp]:
    slots = {_mark_name(change): change.slot for change in changes}
    marks = Mark.objects.using(alias).filter(name__in=list(slots))
    return {slots[mark.name]: Stamp(mark.value, clock.instant(mark.at)) for mark in marks}


def record_cancels(alias: str, cancels: Sequence[CallChange]) -> None:
    """Leave a mark for each cancel, which has no row and may find no call to change."""
    marks, known = Mark.objects.using(alias), last_cancels(alias, cancels)
    try:
        marks.bulk_create(
            Mark(name=_mark_name(each), at=each.stamp.received, value=each.stamp.sent)
            for each in sorted(cancels, key=_mark_name)
            if each.slot not in known
        )
    except IntegrityError:  # Another gateway has just cancelled one of the keys.
        record_cancels(alias, cancels)
        return
    for each in cancels:
        if (last := known.get(each.slot)) and not each.is_older_than(last):
            sent = max(filter(None, [each.stamp.sent, last.sent]), default=None)
            later = Q(value__isnull=True) | Q(value__lte=sent or 0)
            marks.filter(later, name=_mark_name(each)).update(at=each.stamp.received, value=sent)
