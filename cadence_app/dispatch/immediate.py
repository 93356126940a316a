"""Sends calls that are due before a sweep could serve them.

This is only for punctuality. Whatever goes wrong here, the next sweep sends the call.
"""

import logging
from collections.abc import Sequence
from typing import Any

from cadence_app import runtime
from cadence_app.core import clock
from cadence_app.core.conf import conf
from cadence_app.dispatch import composer
from cadence_app.dispatch.send import send
from cadence_app.storage import statements

log = logging.getLogger("cadence_app.dispatch.near")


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
    # They go in one bundle, so that the caller waits for the broker once.
    which: dict[str, Any] = {"bundle": left, "ids": ids, "until": current.horizon(clock.now())}
    for region in conf().regions:
        left -= send(
            alias, statements.claim_ids, current.publish_with_timeout, region=region, **which
        )
        if not left:
            return
