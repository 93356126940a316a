"""Cancels or reschedules one call."""

from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import Any
from uuid import UUID

from asgiref.sync import sync_to_async

from cadence_app.calls import keys
from cadence_app.core import clock, tenants, validation
from cadence_app.core.conf import conf
from cadence_app.core.errors import InvalidCall, UnknownCall
from cadence_app.core.readonly import require_writable
from cadence_app.models import DelayedCall, State
from cadence_app.storage import cancels, on_commit, statements
from cadence_app.storage.databases import alias_for

CallId = UUID | str


def cancel(id: CallId | None = None, *, key: str | None = None, using: str | None = None) -> bool:
    """Cancel a call, in the caller's transaction.

    Return True if the call will make no further start. Return False if it is running (it will not
    be retried), if it has finished, or if nothing waits under the key.
    """
    require_writable("cancel a call")
    alias, call_id = alias_for(using), _id_unless_key(id, key)
    if call_id is None:
        return cancel_slots(alias, keys.slots(alias, key)) or _none_under(alias, key)
    if not _is_visible(alias, call_id):
        return False
    if cancels.if_waiting(alias, call_id.hex):
        return True
    left = cancels.by(statements.cancel_id, alias, ids=[call_id.hex])
    return bool((left[0] if left else _state(alias, call_id)) == State.CANCELLED)


def cancel_slots(alias: str, slots: Sequence[str]) -> bool:
    states = [*cancels.by(statements.cancel_slot, alias, slot=slot) for slot in slots]
    return State.CANCELLED in states


def reschedule(
    id: CallId | None = None,
    *,
    key: str | None = None,
    after: timedelta | None = None,
    at: datetime | None = None,
    using: str | None = None,
) -> bool:
    """Move a waiting call, keeping its id. Return False if the call is not waiting."""
    require_writable("reschedule a call")
    alias, call_id = alias_for(using), _id_unless_key(id, key)
    due = validation.due(after, at, clock.now())
    if call_id is None:
        return reschedule_slots(alias, keys.slots(alias, key), due) or _none_under(alias, key)
    if _is_visible(alias, call_id) and statements.reschedule_id.on(alias, call_id.hex, due=due):
        on_commit.send_calls(alias, due, [call_id.hex])
        return True
    _state(alias, call_id)  # This raises for an id that was never issued.
    return False


def reschedule_slots(alias: str, slots: Sequence[str], due: int) -> bool:
    if rows := [*statements.reschedule_slot(alias, due=due, slot=slot) for slot in slots]:
        on_commit.send_calls(alias, due, [call_id for (call_id,) in rows])
    return bool(rows)


def _none_under(alias: str, key: Any) -> bool:
    keys.refuse_if_a_tenants(
        DelayedCall.objects.using(alias).waiting().filter(schedule_id=None), key
    )
    return False


def _is_visible(alias: str, call_id: UUID) -> bool:
    """Return False if a tenant is current and the call is pruned. Another's call is unknown."""
    return not tenants.current() or _state(alias, call_id) is not None


def _id_unless_key(given: Any, key: Any) -> UUID | None:
    if (given is None) == (key is None):
        raise InvalidCall("Give either a call's id or key=..., not both.")
    if given is None or isinstance(given, UUID):
        return given
    if not isinstance(given, str):
        raise InvalidCall(f"Got a {type(given).__name__} where an id belongs. Give call.id.")
    try:
        return UUID(given.strip())
    except ValueError:
        raise UnknownCall(f"{given!r:.80} is not a call's id. For a key, write key=....") from None


def _state(alias: str, call_id: UUID) -> str | None:
    """Return the call's state, or None if it may have been pruned. Raise if it never existed.

    An id holds the time at which it was made, which tells the two cases apart.
    """
    states = DelayedCall.objects.using(alias).filter(pk=call_id).values_list("state", flat=True)
    for state in states:
        return state
    if call_id.version == 7 and (call_id.int >> 80) * 1000 < clock.now() - conf().retention:
        return None
    raise UnknownCall(f"No call has the id {call_id} in the database {alias!r}.")


acancel = sync_to_async(cancel)
areschedule = sync_to_async(reschedule)
