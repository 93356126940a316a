"""Stores a batch of changes, with the same effect as storing them one by one."""

from collections.abc import Callable, Iterable, Sequence
from copy import copy
from functools import partial

from django.db import connections

from cadence_app.calls.bulk import store_many
from cadence_app.calls.value import Delay
from cadence_app.core import clock
from cadence_app.dispatch import immediate
from cadence_app.gateway import ordering
from cadence_app.gateway.changes import CallChange, Stamp
from cadence_app.models import DelayedCall
from cadence_app.storage import cancels, on_commit, statements
from cadence_app.storage.backends import get_backend
from cadence_app.storage.databases import alias_for

#: No key has this digest.
NO_SLOT = "0" * 32
#: A message that is stored this long after its receipt may have been overtaken.
LATE = clock.SECOND


def probe() -> None:
    """Raise unless the database takes a write to the calls. This one changes nothing."""
    cancels.by(statements.cancel_slots, alias_for(None), slots=[NO_SLOT])


def arm(changes: Sequence[CallChange]) -> Callable[[], None]:
    """Commit the changes, and return a function that sends the calls that are due soon.

    The caller runs that function later, so that it does not delay the acknowledgement. Keyed
    changes are stored first, because after a failure they can be repeated without a second copy.
    """
    alias, keyed = alias_for(None), _last_under_each_key(changes)
    if cancelling := [change for change in keyed if change.delay is None]:
        ordering.record_cancels(alias, cancelling)
    keyed = list(map(_in_order_of_receipt_if_late, keyed))
    if maybe_stale := [change for change in keyed if change.maybe_stale]:
        _commit_unless_stale(alias, maybe_stale)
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
        elif not change.is_older_than(earlier.stamp):
            last[change.slot] = change._replace(
                maybe_stale=change.maybe_stale and earlier.maybe_stale
            )
    return list(last.values())


def _in_order_of_receipt_if_late(change: CallChange) -> CallChange:
    """While an outage held up a first delivery, another gateway may have stored a later one."""
    if change.maybe_stale or clock.now() - (change.stamp.received or 0) < LATE:
        return change
    stamp = change.stamp._replace(sent=None)
    return change._replace(stamp=stamp, maybe_stale=True, received_before=True)


def _write(alias: str, changes: list[CallChange]) -> None:
    if slots := [change.slot for change in changes if change.delay is None]:
        cancels.by(statements.cancel_slots, alias, slots=slots)
    store_many(change.delay for change in changes if change.delay)


def _commit_unless_stale(alias: str, changes: list[CallChange]) -> None:
    connection = connections[alias]
    atomically = partial(get_backend(connection).atomically, connection)
    atomically(partial(_write_unless_stale, alias, changes))
    # Another gateway's cancel cannot find a call that is not committed, so it is repeated here.
    cancelled = ordering.last_cancels(alias, changes)
    if overtaken := [c for c in changes if c.delay and c.is_older_than(cancelled.get(c.slot))]:
        atomically(partial(_withdraw, alias, overtaken))


def _withdraw(alias: str, changes: list[CallChange]) -> None:
    """Cancel each change's own call, if that is the one that waits under its key."""
    waiting = _lock(alias, changes)
    own = [c for c in changes if c.slot in waiting and waiting[c.slot].id == c.stamp.id]
    _write(alias, [change._replace(delay=None) for change in own])


def _write_unless_stale(alias: str, changes: list[CallChange]) -> None:
    """Write each change, unless its key has had a newer message or cancel."""
    waiting = _lock(alias, changes)
    for last in ordering.last_started(alias, changes), ordering.last_cancels(alias, changes):
        changes = [change for change in changes if not change.gives_way_to(last.get(change.slot))]
    # A key under which nothing waits has no row to lock, and another gateway may be arming it.
    if first := [change for change in changes if change.delay and change.slot not in waiting]:
        store_many(_keep_on_conflict(change.delay) for change in first if change.delay)
        waiting |= _lock(alias, first)
    _write(alias, [c for c in changes if not c.gives_way_to(waiting.get(c.slot))])


def _keep_on_conflict(delay: Delay) -> Delay:
    delay = copy(delay)
    delay.on_conflict = "keep"
    return delay


def _waiting_ids(alias: str, changes: list[CallChange]) -> list[str]:
    calls = DelayedCall.objects.using(alias).waiting().filter(slot__in=[c.slot for c in changes])
    return [pk.hex for pk in calls.values_list("pk", flat=True)]


def _lock(alias: str, changes: list[CallChange]) -> dict[str | None, Stamp]:
    """Lock the call that waits under each key, and return its stamp by slot.

    The rows are locked by id, because that is how every other writer locks them on MySQL.
    """
    connection = connections[alias]
    get_backend(connection).hold_keys(connection, [str(change.slot) for change in changes])
    calls = DelayedCall.objects.using(alias).waiting().filter(pk__in=_waiting_ids(alias, changes))
    return ordering.stamps(calls.select_for_update())


def _send_near(alias: str, commit: on_commit.CallsHook, keyed: list[CallChange]) -> None:
    """Send the calls that are due soon, looking up the ids of the keyed ones.

    `store_many` does not learn those ids, and would ask for a sweep after each batch instead.
    """
    dues = [(clock.instant(c.delay.at), c) for c in keyed if c.delay and c.delay.at]
    if soon := [change for due, change in dues if immediate.is_near(due)]:
        commit.add(min(due for due, _ in dues), _waiting_ids(alias, soon))
    commit()
