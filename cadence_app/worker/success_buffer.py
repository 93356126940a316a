"""Buffers successes, so that recording one seldom costs a round trip of its own.

A success is written with the process's next start, or within 50 ms, or at exit. One that cannot be
written is tried again, and its lease is kept meanwhile.
"""

import threading
from collections.abc import Callable
from functools import partial
from itertools import count
from typing import Any

from cadence_app.core import clock
from cadence_app.core.forks import register_at_fork
from cadence_app.dispatch import follow_up
from cadence_app.models import DelayedCall
from cadence_app.storage import statements, transitions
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
        self._slots: dict[str, dict[str, bool]] = {}
        self._lock = threading.Lock()
        self._scheduled = False

    def add(self, alias: str, version: int, ids: list[str], slots: dict[str, bool]) -> None:
        with self._lock:
            self.pending.setdefault((alias, version), []).extend(ids)
            if slots:
                self._slots.setdefault(alias, {}).update(slots)
            scheduled, self._scheduled = self._scheduled, True
        if not scheduled:
            background.submit(self._flush_scheduled)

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
                background.run_now(_finish_job(Lease(*group, tuple(ids))))

    def flush(self) -> None:
        with self._lock:
            successes, self.pending = self.pending, {}
        for group, ids in successes.items():
            background.run_now(_finish_job(Lease(*group, tuple(ids))))

    def _flush_scheduled(self) -> None:
        with self._lock:
            keys, self._slots, self._scheduled = self._slots, {}, False
        self.flush()
        for alias, slots in keys.items():
            background.run_now(partial(follow_up.wake_next, alias, slots))


def _finish_job(lease: Lease) -> Callable[[], bool]:
    """Return a job that marks the calls as done. Their lease is held until it has."""
    leases.hold(lease)
    tries = count()

    def job() -> bool:
        (alias, version, ids), delayed = lease, next(tries)
        with internal_connection(alias) as using:
            written = statements.finish(using, now=clock.now(), ids=ids, version=version)
            if delayed and (slots := {slot: True for (slot,) in written if slot}):
                # What waits under these keys was woken in vain while this write was held up.
                background.submit(partial(follow_up.wake_next, alias, slots), 0)
            if len(written) < len(ids):
                calls = DelayedCall.objects.using(using).filter(pk__in=ids, version=version)
                if calls.filter(transitions.IS_RUNNING).exists():
                    return False
        leases.release(lease)
        return True

    return job


successes = SuccessBuffer()
register_at_fork(after_in_child=successes.reset)
