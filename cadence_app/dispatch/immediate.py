"""Sends calls that are due before a sweep could serve them.

This is only for punctuality. Whatever goes wrong here, the next sweep sends the call.
"""

import logging
import time
from collections.abc import Sequence
from typing import Any

from cadence_app import runtime
from cadence_app.core import clock
from cadence_app.core.conf import conf
from cadence_app.dispatch import bookings, composer, intake, window
from cadence_app.dispatch.send import send
from cadence_app.storage import statements

log = logging.getLogger("cadence_app.dispatch.near")

#: A process that has met no backlog lately sends this many calls between looks at the window.
UNCHECKED = 50


def is_near(due: int) -> bool:
    """Return whether a call due then is sent at once, and not left to a sweep."""
    now = clock.now()
    return due <= now + conf().look_ahead and due <= runtime.current().horizon(now)


def send_if_near(alias: str, due: int, ids: Sequence[str] | None) -> None:
    """Send the calls if the earliest, at `due`, is near. Without `ids`, book a sweep for now."""
    if not (is_near(due) and runtime.current().broker_seems_up()):
        return
    try:
        if ids is None:
            runtime.current().publish_with_timeout([composer.booked_sweep(None)])
        else:
            _send(alias, ids)
    except Exception as error:
        log.warning("Calls due soon were stored, but will be sent by a sweep: %r", error)


def _send(alias: str, ids: Sequence[str]) -> None:
    """A call of a rank that this deployment does not sweep is left to its own region."""
    current, left = runtime.current(), len(ids)
    publish, until = current.publish_with_timeout, current.horizon(clock.now())
    is_checked = current.has_backlogs and _checks.is_due(left)
    # They go in one bundle, so that the caller waits for the broker once.
    for region in conf().regions:
        if is_checked:
            left -= _send_what_fits(alias, region, ids, until)
        else:
            which: dict[str, Any] = {"region": region, "ids": ids, "until": until}
            left -= send(alias, statements.claim_ids, publish, len(ids), **which)
        if not left:
            return


def _send_what_fits(alias: str, region: int, ids: Sequence[str], until: int) -> int:
    publish = runtime.current().publish_with_timeout
    calls = window.read_ids(alias, ids, region, until)
    taken = intake.take(alias, region, calls, publish, len(ids))
    if taken.shelved or taken.left:
        _checks.saw_a_backlog()
    if taken.left:
        bookings.book(alias, min(call.wake_at for call in taken.left), publish)
    return len(calls)


class WindowChecks:
    """Spares most commits the queries that tell whether their queue has room."""

    def __init__(self) -> None:
        self._unchecked, self._always_until = 0, 0.0

    def is_due(self, count: int) -> bool:
        self._unchecked += count
        if self._unchecked <= UNCHECKED and time.monotonic() >= self._always_until:
            return False
        self._unchecked = 0
        return True

    def saw_a_backlog(self) -> None:
        self._always_until = time.monotonic() + conf().look_ahead / clock.SECOND


_checks = WindowChecks()
