"""Arms one call: `delay()` and `adelay()`."""

from datetime import timedelta
from typing import Unpack

from asgiref.sync import sync_to_async
from celery.canvas import Signature

from cadence_app.calls import keys, loop_guard
from cadence_app.calls.draft import Drafter
from cadence_app.calls.value import Delay, Options
from cadence_app.core import clock
from cadence_app.core.readonly import require_writable
from cadence_app.models import DelayedCall
from cadence_app.storage import on_commit
from cadence_app.storage.databases import alias_for
from cadence_app.storage.inserts import insert

CELERY_EQUIVALENTS = {"countdown": "after=timedelta(seconds=...)", "eta": "at=..."}


def delay(
    signature: Signature,
    *,
    overdue: timedelta | None,
    key: str | None = None,
    **options: Unpack[Options],
) -> DelayedCall:
    """Store a call of `signature`, due `after` a time or `at` one, in the caller's transaction.

    `overdue` is the most it may start late; `None` allows any lateness. Raises `InvalidCall`,
    before anything is written, if the call cannot be made as given.
    """
    for name in CELERY_EQUIVALENTS.keys() & options.keys():
        raise TypeError(f"delay() takes no {name}. Write {CELERY_EQUIVALENTS[name]}.")
    return arm(Delay(signature, overdue=overdue, key=key, **options))


def arm(call: Delay) -> DelayedCall:
    require_writable("arm a call")
    alias = alias_for(call.using)
    new = Drafter(call, clock.now(), arming=True)(call)
    if new["slot"]:
        keys.link(alias, [new])
    stored = insert(alias, new, call.on_conflict)
    if new["reason"]:
        loop_guard.report_loop(alias, new)
    elif stored.created:
        on_commit.send_calls(alias, new["due_at"], [new["id"]])
    else:
        on_commit.send_calls(alias, clock.instant(stored.due_at), [stored.id.hex])
    return stored


adelay = sync_to_async(delay)
