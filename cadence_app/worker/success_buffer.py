"""Writes down how runs ended.

A success is written with the process's next start, or within 50 ms, or at exit. Anything else is
written at once. What cannot be written is tried again, and its lease is kept meanwhile.
"""

import os
import threading
from collections.abc import Callable
from functools import partial
from itertools import count
from typing import Any

from django.db import Error

from cadence_app.core import clock
from cadence_app.dispatch import on_commit, successors
from cadence_app.models import DelayedCall
from cadence_app.storage import statements, transitions
from cadence_app.storage.attempts import AttemptResult, RecordedAttempt, record_attempt
from cadence_app.storage.compiled import Row, Update
from cadence_app.storage.connection import internal_connection
from cadence_app.worker.background import background
from cadence_app.worker.leases import Lease, leases


class SuccessBuffer:
    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        #: The ids of calls that succeeded, by database and version.
        self.pending: dict[tuple[str, int], list[str]] = {}
        self._keys: dict[str, dict[str, bool]] = {}
        self._lock = threading.Lock()
        self._booked = False

    def succeeded(self, alias: str, version: int, ids: list[str], slots: dict[str, bool]) -> None:
        with self._lock:
            self.pending.setdefault((alias, version), []).extend(ids)
            if slots:
                self._keys.setdefault(alias, {}).update(slots)
            booked, self._booked = self._booked, True
        if not booked:
            background.submit(self._flush_booked)

    def start(self, alias: str, statement: Update, **values: Any) -> list[Row]:
        """Run a start, and write the successes so far in the same round trip."""
        with self._lock:
            group = next((group for group in self.pending if group[0] == alias), None)
            ids = self.pending.pop(group) if group else []
        if self.pending:
            self.flush()
        written = None
        try:
            with internal_connection(alias) as using:
                if group is None:
                    return statement(using, **values)
                given = {"now": values["now"], "ids": ids, "version": group[1]}
                rows, written = statement.after(using, values, statements.finish, given)
                return rows
        finally:
            if group and written != len(ids):
                background.attempt(_finishing(Lease(*group, tuple(ids))))

    def flush(self) -> None:
        with self._lock:
            successes, self.pending = self.pending, {}
        for group, ids in successes.items():
            background.attempt(_finishing(Lease(*group, tuple(ids))))

    def _flush_booked(self) -> None:
        with self._lock:
            keys, self._keys, self._booked = self._keys, {}, False
        self.flush()
        for alias, slots in keys.items():
            background.attempt(partial(successors.wake, alias, slots))


def _finishing(held: Lease) -> Callable[[], bool]:
    leases.hold(held)
    tries = count()

    def job() -> bool:
        (alias, version, ids), delayed = held, next(tries)
        with internal_connection(alias) as using:
            written = statements.finish(using, now=clock.now(), ids=ids, version=version)
            if delayed and (slots := {slot: True for (slot,) in written if slot}):
                # They were woken in vain while this was waiting.
                background.submit(partial(successors.wake, alias, slots), 0)
            if len(written) < len(ids):
                calls = DelayedCall.objects.using(using).filter(pk__in=ids, version=version)
                if calls.filter(transitions.IS_RUNNING).exists():
                    return False
        leases.release(held)
        return True

    return job


def record(alias: str, call_id: str, ending: AttemptResult, **still: Any) -> RecordedAttempt | None:
    """Write an ending other than success, and send what follows from it."""
    with internal_connection(alias) as using:
        settled = record_attempt(using, call_id, ending, **still)
    if settled:
        settled.tell()
        if settled.slot and (settled.due is None or settled.recurs):
            background.submit(partial(successors.wake, alias, {settled.slot: settled.recurs}), 0)
        if settled.due is not None:
            background.submit(partial(on_commit.send_if_near, alias, settled.due, [call_id]), 0)
    return settled


def record_or_defer(held: Lease, ending: AttemptResult) -> RecordedAttempt | None:
    """None if the outcome is not known yet, or no longer this worker's to write."""
    alias, version, (call_id,) = held

    def job() -> None:
        record(alias, call_id, ending, version=version)
        leases.release(held)

    try:
        return record(alias, call_id, ending, version=version)
    except Error:
        leases.hold(held)
        background.submit(job)
        return None


successes = SuccessBuffer()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=successes.reset)
