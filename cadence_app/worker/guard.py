"""The guard lets a message start only the calls that are still waiting, due and in time."""

import logging
import time
from functools import partial
from typing import Any

from django.db import Error

from cadence_app.celeryapp import call_header
from cadence_app.celeryapp.call_header import CallHeader
from cadence_app.core import clock, events
from cadence_app.core.conf import conf
from cadence_app.dispatch import follow_up, recovery
from cadence_app.models import DelayedCall
from cadence_app.storage import statements, transitions
from cadence_app.storage.connection import in_worker, internal_connection
from cadence_app.storage.statements import Started
from cadence_app.worker.background import background
from cadence_app.worker.leases import leases
from cadence_app.worker.returns import returns
from cadence_app.worker.success_buffer import successes

log = logging.getLogger(__name__)

#: The seconds to wait before each further try at a call that is locked, or a little early.
PAUSES = (0, 0.005, 0.02)
#: The seconds to wait before each further try after a database error.
OUTAGE_PAUSES = (0, 0.3, 0.7)


class Guard:
    """Admits the calls of one message. `version` is then the version that started."""

    def __init__(self, header: CallHeader, ids: list[str], with_payload: bool) -> None:
        self.header, self.ids, self.with_payload = header, ids, with_payload
        self.alias, self.version = header.alias, header.version
        self.started: list[Started] = []
        self._was_waiting = False

    def admit(self) -> list[Started]:
        """Mark the calls as running, and return those that the task should be called for."""
        for pause in (*OUTAGE_PAUSES, None):
            try:
                self._admit()
                break
            except Error as error:
                if self.started or pause is None or not in_worker.is_set():
                    log.warning("Calls cannot start, and will be sent again: %r", error)
                    self._hand_back(self._unstarted())
                    break
                time.sleep(pause)
        if self.header.probe and (self.started or self._was_waiting):
            background.submit(
                partial(recovery.resend_lost, self.alias, self.ids[0], self.header.probe), 0
            )
        return self._still_in_time()

    def _admit(self) -> None:
        ids = self.ids
        # If a transaction holds other calls already, it is likely to hold these for as long.
        for pause in (0, None) if returns.are_stuck else (*PAUSES, None):
            self._start(ids)
            if len(self.started) == len(self.ids) or not (ids := self._drop_late()):
                return
            # Calls that have started must not wait for the rest of their batch.
            if pause is None or self.started:
                return self._hand_back(ids)
            if pause and in_worker.is_set():
                time.sleep(pause)

    def _start(self, ids: list[str]) -> None:
        now = clock.now()
        rows = successes.start(
            self.alias,
            statements.start_with_payload if self.with_payload else statements.start,
            version=self.version,
            now=now,
            lease_end=now + conf().lease,
            worker=leases.worker,
            shared=len(ids) > 1,
            ids=ids,
        )
        self.started += [Started(*row) for row in rows]

    def _unstarted(self) -> list[str]:
        started = {call.id for call in self.started}
        return [call_id for call_id in self.ids if call_id not in started]

    def _drop_late(self) -> list[str]:
        """Drop the calls that are too late, and return those that should yet start."""
        now, late, again = clock.now(), [], []
        with internal_connection(self.alias) as using:
            waiting = DelayedCall.objects.using(using).filter(
                transitions.IS_WAITING, pk__in=self._unstarted()
            )
            rows = waiting.values(
                *("id", "version", "due_at", "max_wait", "attempt", "task", "queue", "options"),
                *("slot", "region", "schedule_id"),
                start_by=transitions.start_by(),
            )
            running = DelayedCall.objects.using(using).filter(transitions.IS_RUNNING)
            slots = [row["slot"] for row in rows if row["slot"]]
            busy = set(running.filter(slot__in=slots).values_list("slot", flat=True))
            for row in rows:
                if row["version"] != self.version and not self._adopt(row, now):
                    continue
                self._was_waiting = True
                if row["start_by"] < now:
                    late.append(str(row["id"]))
                elif row["slot"] not in busy:  # If it is, that run's end sends this call again.
                    again.append(str(row["id"]))
            dropped = statements.drop(using, now=now, ids=late) if late else []
        events.dropped(self.alias, dropped, now)
        if dropped and (schedules := {row["slot"].hex: True for row in rows if row["schedule_id"]}):
            background.submit(partial(follow_up.wake_next, self.alias, schedules), 0)
        return again + list(set(late) - {row[0] for row in dropped})

    def _adopt(self, row: dict[str, Any], now: int) -> bool:
        """Stand in for the message of a newer version that differs only in its arguments.

        Otherwise a key that is replaced faster than its queue moves would never run, whatever its
        `max_wait`.
        """
        if row["max_wait"] is None or len(self.ids) > 1 or clock.instant(row["due_at"]) > now:
            return False
        if row["attempt"]:
            return False  # A retry's own message carries its count.
        if row["region"] not in conf().regions:
            return False
        if call_header.stamp(row["task"], row["queue"], row["options"]) != self.header.stamp:
            return False
        self.version, self.with_payload = row["version"], True
        return True

    def _hand_back(self, ids: list[str]) -> None:
        returns.add(self.alias, self.version, ids)

    def _still_in_time(self) -> list[Started]:
        """Drop the calls whose `overdue` passed while their start was written. Return the rest."""
        now = clock.now()
        if late := [call.id for call in self.started if call.start_by < now]:
            background.run_now(partial(drop_started, self.alias, self.version, late))
            return [call for call in self.started if call.start_by >= now]
        return self.started


def drop_started(alias: str, version: int, ids: list[str]) -> None:
    now = clock.now()
    with internal_connection(alias) as using:
        dropped = statements.drop_started(using, now=now, ids=ids, version=version)
    events.dropped(alias, dropped, now)
