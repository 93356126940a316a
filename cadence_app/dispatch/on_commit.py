"""Sends calls that are due before a sweep could serve them, as soon as they are committed.

This is only for punctuality. Whatever goes wrong here, the next sweep sends the call.
"""

import logging
import time
from collections.abc import Sequence
from typing import Any

from django.db import connections
from django.dispatch import receiver

from cadence_app.brokers import memory
from cadence_app.core import clock
from cadence_app.core.conf import conf
from cadence_app.dispatch import composer, marks
from cadence_app.dispatch.send import horizon, send
from cadence_app.dispatch.timeout_publisher import courier
from cadence_app.models.queryset import made_due
from cadence_app.storage import statements
from cadence_app.storage.backends import in_transaction
from cadence_app.storage.connection import internal_connection

log = logging.getLogger("cadence_app.dispatch.near")

#: The most calls that a commit sends itself. For more it books a sweep.
MOST = 500
WARN_EVERY_SECONDS = 600

_next_look: dict[str, float] = {}


class Commit:
    """The calls that one transaction has armed or moved, which go out together."""

    def __init__(self, alias: str, hooks: object = None) -> None:
        self.alias, self.hooks = alias, hooks
        self.due = clock.LATEST
        self.ids: list[str] | None = []

    def add(self, due: int, ids: Sequence[str] | None) -> None:
        self.due = min(self.due, due)
        if ids is None or self.ids is None or len(self.ids) + len(ids) > MOST:
            self.ids = None
        else:
            self.ids += ids

    def __call__(self) -> None:
        self.hooks = None
        self.send()
        if time.monotonic() >= _next_look.get(self.alias, 0):
            _next_look[self.alias] = time.monotonic() + WARN_EVERY_SECONDS
            _warn_unless_swept(self.alias)

    def send(self) -> None:
        send_if_near(self.alias, self.due, self.ids)


def on_commit(alias: str, due: int, ids: Sequence[str] | None, kind: type[Commit] = Commit) -> None:
    """`due` is the earliest of the calls; `ids` is None when they are many or unknown."""
    connection: Any = connections[alias]
    if not in_transaction(connection):
        if connection.autocommit or connection.in_atomic_block:  # Django's, on MongoDB.
            commit = kind(alias)
            commit.add(due, ids)
            commit()
        return
    commits = vars(connection).setdefault("cadence_commits", {})
    commit = commits.get(kind)
    # Django replaces its list of hooks whenever it runs or discards any.
    # A TestCase runs only those that were added while it was capturing them.
    in_test = any(block._from_testcase for block in connection.atomic_blocks[:1])
    if commit is None or commit.hooks is not connection.run_on_commit or in_test:
        commit = commits[kind] = kind(alias, connection.run_on_commit)
        connection.on_commit(commit)
    commit.add(due, ids)


@receiver(made_due)
def _on_made_due(using: str, **_: Any) -> None:
    on_commit(using, clock.now(), None)


def is_near(due: int) -> bool:
    now = clock.now()
    return due <= now + conf().look_ahead and due <= horizon(now)


def send_if_near(alias: str, due: int, ids: Sequence[str] | None) -> None:
    if not (is_near(due) and courier.available):
        return
    try:
        if ids is None:
            courier.publish([composer.booked_sweep(None)])
        else:
            _send(alias, ids, horizon(clock.now()))
    except Exception as error:
        log.warning("Calls due soon were stored, but will be sent by a sweep: %r", error)


def _send(alias: str, ids: Sequence[str], until: int) -> None:
    """A call of a rank that is not named here is left to its own region's sweep."""
    left = len(ids)
    for region in conf().regions:
        # In one bundle, so that the caller waits for the courier once.
        which: dict[str, Any] = {"bundle": len(ids), "region": region, "ids": ids, "until": until}
        left -= send(alias, statements.claim_ids, courier.publish, **which)
        if not left:
            return


def _warn_unless_swept(alias: str) -> None:
    if memory.timeline_broker or memory.eager():
        return
    try:
        with internal_connection(alias) as using:
            swept = marks.swept_lately(using, conf().region)
    except Exception as error:
        log.warning("Cannot tell whether calls are being swept: %r", error)
    else:
        if not swept:
            log.warning(
                "A call was armed, but no sweep has run lately, so it may never be sent. "
                "Start Celery beat and a worker. `manage.py cadence status` says more."
            )
