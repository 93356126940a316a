"""Stores a batch of changes, with the same effect as storing them one by one."""

from collections.abc import Callable, Iterable, Sequence
from copy import copy
from functools import partial
from typing import Any

from django.db import connections

from cadence_app.calls.bulk import store_many
from cadence_app.calls.value import Delay
from cadence_app.celeryapp import payload
from cadence_app.core import clock
from cadence_app.dispatch import immediate
from cadence_app.gateway.changes import CallChange
from cadence_app.models import DelayedCall
from cadence_app.storage import cancels, on_commit, statements, transitions
from cadence_app.storage.backends import get_backend
from cadence_app.storage.databases import alias_for


def arm(changes: Sequence[CallChange]) -> Callable[[], None]:
    """Commit the changes, and return a function that sends the calls that are due soon.

    The caller runs that function later, so that it does not delay the acknowledgement. Keyed
    changes are stored first, because after a failure they can be repeated without a second copy.
    """
    alias, keyed = alias_for(None), _last_under_each_key(changes)
    connection = connections[alias]
    if maybe_stale := [change for change in keyed if change.maybe_stale]:
        get_backend(connection).atomically(
            connection, partial(_write_unless_stale, alias, maybe_stale)
        )
    if certain := [change for change in keyed if not change.maybe_stale]:
        _write(alias, certain)
    _, plain = store_many(change.delay for change in changes if change.delay and not change.slot)
    return partial(_send_near, alias, plain or on_commit.CallsHook(alias), keyed)


def _last_under_each_key(changes: Iterable[CallChange]) -> list[CallChange]:
    last: dict[str, CallChange] = {}
    for change in changes:
        if change.slot is None:
            continue
        if (earlier := last.get(change.slot)) is None:
            last[change.slot] = change
        elif not change.is_older_than(earlier.sent):
            last[change.slot] = change._replace(
                maybe_stale=change.maybe_stale and earlier.maybe_stale
            )
    return list(last.values())


def _write(alias: str, changes: list[CallChange]) -> None:
    if slots := [change.slot for change in changes if change.delay is None]:
        cancels.by(statements.cancel_slots, alias, slots=slots)
    store_many(change.delay for change in changes if change.delay)


def _write_unless_stale(alias: str, changes: list[CallChange]) -> None:
    """Write each change, unless its key has a newer message that is waiting or running."""
    waiting = _lock(alias, changes)
    # A running call may yet need a retry, and it loses that if another call waits under its key.
    running = DelayedCall.objects.using(alias).filter(
        transitions.IS_RUNNING, slot__in=[change.slot for change in changes]
    )
    sent: dict[str | None, int | None] = {
        slot.hex: payload.decode(text)[1].get("sent")
        for slot, text in running.values_list("slot", "payload")
        if slot
    }
    changes = [change for change in changes if not change.is_older_than(sent.get(change.slot))]
    # A key under which nothing waits has no row to lock, and another gateway may be arming it.
    if first := [change for change in changes if change.delay and change.slot not in waiting]:
        store_many(_keep_on_conflict(change.delay) for change in first if change.delay)
        waiting |= _lock(alias, first)

    def needs_writing(change: CallChange) -> bool:
        stored = waiting.get(change.slot, {})
        is_stored = change.delay and change.delay.signature.kwargs["id"] == stored.get("id")
        return not (is_stored or change.is_older_than(stored.get("sent")))

    _write(alias, list(filter(needs_writing, changes)))


def _keep_on_conflict(delay: Delay) -> Delay:
    delay = copy(delay)
    delay.on_conflict = "keep"
    return delay


def _waiting_ids(alias: str, changes: list[CallChange]) -> list[str]:
    calls = DelayedCall.objects.using(alias).waiting().filter(slot__in=[c.slot for c in changes])
    return [pk.hex for pk in calls.values_list("pk", flat=True)]


def _lock(alias: str, changes: list[CallChange]) -> dict[str | None, dict[str, Any]]:
    """Lock the call that waits under each key, and return its keyword arguments by slot.

    The rows are locked by id, because that is how every other writer locks them on MySQL.
    """
    connection = connections[alias]
    get_backend(connection).hold_keys(connection, [str(change.slot) for change in changes])
    calls = DelayedCall.objects.using(alias).waiting().filter(pk__in=_waiting_ids(alias, changes))
    rows = calls.select_for_update().values_list("slot", "payload")
    return {slot.hex: payload.decode(text)[1] for slot, text in rows if slot}


def _send_near(alias: str, commit: on_commit.CallsHook, keyed: list[CallChange]) -> None:
    """Send the calls that are due soon, looking up the ids of the keyed ones.

    `store_many` does not learn those ids, and would ask for a sweep after each batch instead.
    """
    dues = [(clock.instant(c.delay.at), c) for c in keyed if c.delay and c.delay.at]
    if soon := [change for due, change in dues if immediate.is_near(due)]:
        commit.add(min(due for due, _ in dues), _waiting_ids(alias, soon))
    commit()
