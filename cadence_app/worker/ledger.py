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

from cadence_app import clock
from cadence_app.dispatch import near, successors
from cadence_app.line import line
from cadence_app.models import DelayedCall, statements, transitions
from cadence_app.models.attempts import Ending, Settled, settle
from cadence_app.models.compiled import Row, Update
from cadence_app.worker.keeper import keeper
from cadence_app.worker.leases import Held, leases


class Ledger:
    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        #: The ids of calls that succeeded, by database and version.
        self.successes: dict[tuple[str, int], list[str]] = {}
        self._keys: dict[str, dict[str, bool]] = {}
        self._lock = threading.Lock()
        self._booked = False

    def succeeded(self, alias: str, version: int, ids: list[str], slots: dict[str, bool]) -> None:
        with self._lock:
            self.successes.setdefault((alias, version), []).extend(ids)
            if slots:
                self._keys.setdefault(alias, {}).update(slots)
            booked, self._booked = self._booked, True
        if not booked:
            keeper.owe(self._flush_booked)

    def start(self, alias: str, statement: Update, **values: Any) -> list[Row]:
        """Run a start, and write the successes so far in the same round trip."""
        with self._lock:
            group = next((group for group in self.successes if group[0] == alias), None)
            ids = self.successes.pop(group) if group else []
        if self.successes:
            self.flush()
        written = None
        try:
            with line(alias) as using:
                if group is None:
                    return statement(using, **values)
                given = {"now": values["now"], "ids": ids, "version": group[1]}
                rows, written = statement.after(using, values, statements.finish, given)
                return rows
        finally:
            if group and written != len(ids):
                keeper.attempt(_finishing(Held(*group, tuple(ids))))

    def flush(self) -> None:
        with self._lock:
            successes, self.successes = self.successes, {}
        for group, ids in successes.items():
            keeper.attempt(_finishing(Held(*group, tuple(ids))))

    def _flush_booked(self) -> None:
        with self._lock:
            keys, self._keys, self._booked = self._keys, {}, False
        self.flush()
        for alias, slots in keys.items():
            keeper.attempt(partial(successors.wake, alias, slots))


def _finishing(held: Held) -> Callable[[], bool]:
    leases.hold(held)
    tries = count()

    def job() -> bool:
        (alias, version, ids), delayed = held, next(tries)
        with line(alias) as using:
            written = statements.finish(using, now=clock.now(), ids=ids, version=version)
            if delayed and (slots := {slot: True for (slot,) in written if slot}):
                # They were woken in vain while this was waiting.
                keeper.owe(partial(successors.wake, alias, slots), 0)
            if len(written) < len(ids):
                calls = DelayedCall.objects.using(using).filter(pk__in=ids, version=version)
                if calls.filter(transitions.RUNNING).exists():
                    return False
        leases.let_go(held)
        return True

    return job


def record(alias: str, call_id: str, ending: Ending, **still: Any) -> Settled | None:
    """Write an ending other than success, and send what follows from it."""
    with line(alias) as using:
        settled = settle(using, call_id, ending, **still)
    if settled:
        settled.tell()
        if settled.slot and (settled.due is None or settled.recurs):
            keeper.owe(partial(successors.wake, alias, {settled.slot: settled.recurs}), 0)
        if settled.due is not None:
            keeper.owe(partial(near.send_if_near, alias, settled.due, [call_id]), 0)
    return settled


def record_or_owe(held: Held, ending: Ending) -> Settled | None:
    """None if the outcome is not known yet, or no longer this worker's to write."""
    alias, version, (call_id,) = held

    def job() -> None:
        record(alias, call_id, ending, version=version)
        leases.let_go(held)

    try:
        return record(alias, call_id, ending, version=version)
    except Error:
        leases.hold(held)
        keeper.owe(job)
        return None


ledger = Ledger()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=ledger.reset)
