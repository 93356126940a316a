"""The runtime of production: a real broker, and a sweep that runs in another process."""

import logging
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any

from django.db import connections

from cadence_app.brokers import pool
from cadence_app.celeryapp.ends import End
from cadence_app.celeryapp.message import Rejected, TaskMessage
from cadence_app.core import clock
from cadence_app.core.conf import conf
from cadence_app.dispatch import celery_ends, immediate, marks, result_backend
from cadence_app.dispatch.scheduler import due as scheduler
from cadence_app.dispatch.timeout_publisher import timeout_publisher
from cadence_app.models import Mark
from cadence_app.runtime import Runtime
from cadence_app.storage import surveyor
from cadence_app.storage.connection import internal_connection

log = logging.getLogger("cadence_app.dispatch.near")

SKEW_EVERY_SECONDS = 60
WARN_EVERY_SECONDS = 600


class LiveRuntime(Runtime):
    def __init__(self) -> None:
        self._next_turn: dict[tuple[str, str], float] = {}
        #: Each database's skew, with what this host's clock showed less the monotonic one.
        self._skews: dict[str, tuple[int, float]] = {}

    def publish(self, messages: Sequence[TaskMessage]) -> Rejected:
        return pool.publish(messages)

    def publish_with_timeout(self, messages: Sequence[TaskMessage]) -> Rejected:
        return timeout_publisher.publish(messages)

    def broker_seems_up(self) -> bool:
        return timeout_publisher.available

    def overtakable(self, queue: str) -> int:
        return pool.overtakable(queue)

    def horizon(self, now: int) -> int:
        return now + abs(clock.skew.get()) + conf().look_ahead

    def calls_committed(self, alias: str, due: int, ids: Sequence[str] | None) -> None:
        immediate.send_if_near(alias, due, ids)
        self.warn_unless_swept(alias)

    def schedules_committed(self, alias: str, due: int, ids: Sequence[str] | None) -> None:
        scheduler.arm_if_near(alias, due, ids)
        self.warn_unless_swept(alias)

    def occurrences_armed(self, alias: str, due: int, ids: Sequence[str]) -> None:
        immediate.send_if_near(alias, due, ids)

    def warn_unless_swept(self, alias: str) -> None:
        if not self._take_turn("warn", alias, WARN_EVERY_SECONDS):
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

    def can_use_djangos_connection(self, alias: str) -> bool:
        # Under AUTOCOMMIT = False, nobody would commit what a sweep wrote on it.
        return bool(connections.settings[alias]["AUTOCOMMIT"])

    def survey(
        self, ask: Callable[[str], bool | Exception], aliases: Sequence[str]
    ) -> dict[str, bool | Exception]:
        return surveyor.answers(ask, aliases)

    def clock_skew(self, alias: str) -> int:
        return marks.skew(alias)

    def allowing_for_skew(self, alias: str) -> AbstractContextManager[object]:
        """The skew is measured once a minute, and whenever this host's clock has been set."""
        with clock.skew.set(0):
            setting = clock.now() / clock.SECOND - time.monotonic()
            skew, old_setting = self._skews.get(alias, (0, float("inf")))
            was_set = abs(setting - old_setting) > 0.1
            if self._take_turn("measure", alias, SKEW_EVERY_SECONDS) or was_set:
                with internal_connection(alias) as using:
                    skew = marks.skew(using)
                self._skews[alias] = skew, setting
        return clock.skew.set(skew)

    def record_clock_skew(self, alias: str) -> None:
        if self._take_turn("skew", alias, SKEW_EVERY_SECONDS):
            with clock.skew.set(0), internal_connection(alias) as using:
                skew = marks.skew(using)
                Mark.objects.using(using).put(marks.this_clock(), clock.now() - skew, skew)

    def attempts_ended(self, alias: str, task: str, results: Mapping[str, Any]) -> None:
        """Nothing observes them but the logs and signals, once they are recorded."""

    def report_ends(self, alias: str) -> None:
        celery_ends.report(alias, until=clock.now() + conf().discreteness)

    def report_deleted(self, ends: Sequence[End]) -> None:
        result_backend.publish_later(ends)

    def _take_turn(self, chore: str, alias: str, seconds: int) -> bool:
        """Return True at most once in so many seconds, for each chore and database."""
        now = time.monotonic()
        if now < self._next_turn.get((chore, alias), 0):
            return False
        self._next_turn[chore, alias] = now + seconds
        return True
