"""The sweep recovers stuck calls, sends those that are due or nearly so, and prunes old ones."""

import logging
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from django.db import Error, connections

from cadence_app import runtime
from cadence_app.celeryapp.message import BrokerDown
from cadence_app.core import clock
from cadence_app.core.conf import conf
from cadence_app.dispatch import backlogs, bookings, deployments, intake, marks, recovery, window
from cadence_app.dispatch.look_ahead import LookAhead
from cadence_app.dispatch.prune import prune
from cadence_app.dispatch.scheduler import due as scheduler
from cadence_app.dispatch.window import Pending
from cadence_app.models import Mark
from cadence_app.storage import databases, surveyor
from cadence_app.storage.backends import get_backend
from cadence_app.storage.connection import internal_connection

log = logging.getLogger(__name__)

PRUNE_SECONDS = 1.0


class SweepFailed(Exception):
    """A database or the broker could not be used. Nothing is lost: the next sweep goes on."""


def sweep(
    *,
    unless_recent: bool = False,
    stop: Callable[[], bool] = lambda: False,
    via: str | None = None,
    progress: Callable[[int], object] = lambda _: None,
    in_parts: bool = False,
    sequel: str | None = None,
) -> int:
    """Sweep every database, and return how many calls were taken up. Any number may run at once.

    `via` is the address of the beat that asked for it, if this process did not. `progress` is
    given the count of each batch. With `in_parts` it shelves one batch of a backlog and leaves the
    rest to a sequel, so as not to keep a worker from its calls. `sequel` names its database.
    """
    count, failures = 0, []
    for alias in [sequel] if sequel else _aliases():
        try:
            count += Sweep(alias, stop, via, progress, in_parts, bool(sequel)).run(unless_recent)
        except BrokerDown as error:
            failures.append(f"The broker cannot be reached: {error}")
        except Error as error:
            surveyor.report_failure(alias, error)
            failures.append(f"The database {alias!r} cannot be swept: {error!r}")
    if failures:
        raise SweepFailed(" ".join(failures))
    return count


def _aliases() -> Iterator[str]:
    """Yield the first database before the others are asked, as one of those may be slow."""
    yield databases.first()
    yield from databases.aliases()[1:]


class Sweep:
    """One sweep of one database."""

    def __init__(
        self,
        alias: str,
        stop: Callable[[], bool],
        via: str | None = None,
        progress: Callable[[int], object] = lambda _: None,
        in_parts: bool = False,
        is_sequel: bool = False,
    ) -> None:
        self.alias, self.stop, self.conf = alias, stop, conf()
        self.via = via or deployments.address()
        self.count, self.progress = 0, progress
        self.in_parts, self.is_sequel = in_parts, is_sequel
        self.has_more = False

    def run(self, unless_recent: bool) -> int:
        allowing_for_skew = runtime.current().allowing_for_skew
        try:
            with allowing_for_skew(self.alias):
                go_on = self._record_sweep(unless_recent)
        except Error:
            # The connection may have died while idle. A worker's own has been closed already.
            if not connections[self.alias].in_atomic_block:
                connections[self.alias].close()
            with allowing_for_skew(self.alias):
                go_on = self._record_sweep(unless_recent)
        if go_on:
            with allowing_for_skew(self.alias):
                self._sweep()
        return self.count

    def _sweep(self) -> None:
        has_chores = False
        for region in self.conf.regions:
            if needs_recovery := not self.is_sequel and recovery.may_be_needed(self.alias, region):
                recovery.recover_from_dead_workers(self.alias, region)
                recovery.take_over_sent(self.alias, region)
            if not self.is_sequel:
                backlogs.keep_draining(self.alias, region)
            began = clock.now() + max(clock.skew.get(), 0)  # This is by the host's own clock.
            try:
                if not self.is_sequel:
                    self._arm_occurrences(region)  # This goes first, as it may end stale calls.
            finally:
                self._take_due(region, began)
            if not self.is_sequel:
                self._send_ahead(region, began)
            if needs_recovery:
                recovery.probe_for_lost_messages(self.alias, region)
                has_chores = True
        if self.is_sequel and not self.has_more:
            bookings.end_series(self.alias)
        if not self.is_sequel:
            self._tidy(has_chores)

    def _tidy(self, may_owe_reports: bool) -> None:
        if may_owe_reports:
            runtime.current().report_ends(self.alias)
        self._resume_bulks()
        prune(self.alias, seconds=PRUNE_SECONDS)
        runtime.current().record_clock_skew(self.alias)

    def _record_sweep(self, unless_recent: bool = False) -> bool:
        """Record this sweep, and return whether it should go on.

        With `unless_recent` it should not if its own deployment has just swept.
        """
        self.recorded_at = clock.now()
        names = [marks.sweep(self.conf.region)]
        if self.via != deployments.UNKNOWN:
            names[:0] = [deployments.entry(region, self.via) for region in self.conf.regions]
        with internal_connection(self.alias) as using:
            stored = Mark.objects.using(using)
            if not stored.take(names[0], self.conf.discreteness // 2) and unless_recent:
                return False
            for name in names[1:]:
                stored.put(name, self.recorded_at)
        return True

    def _take(self, region: int, calls: list[Pending], **more: Any) -> intake.Taken:
        taken = intake.take(self.alias, region, calls, **more)
        self.count += taken.sent + taken.shelved
        self.progress(taken.sent + taken.shelved)
        return taken

    def _arm_occurrences(self, region: int) -> None:
        for _ in scheduler.arm_due(self.alias, region, self.stop):
            self._take_due(region, clock.now())

    def _take_due(self, region: int, by: int) -> None:
        """Take up every call that was due by then, oldest first. Only locked rows are left."""
        locked, looked_ahead, tried = 0, 0, set[tuple[str, int]]()
        while not self.stop():
            page = window.read(self.alias, region, by, window.PAGE, skip=locked)
            calls = [call for call in page if (call.id, call.version) not in tried]
            locked += len(page) - len(calls)
            tried, is_full = {(call.id, call.version) for call in calls}, len(page) == window.PAGE
            is_a_part = self.in_parts and is_full
            taken = self._take(region, calls, **{"on_shelved": self._go_on} if is_a_part else {})
            # Under eager mode, a call that was sent has run, and may have armed the next.
            if not (is_full or taken.sent):
                return
            if is_full and taken.shelved:
                # What fell due behind the crowd must not wait until all of that is shelved.
                crowd = {(call.queue, call.task) for call in calls}
                self._take(region, window.read_newest(self.alias, region, by, window.PAGE, crowd))
                if is_a_part:
                    return
                if clock.now() > looked_ahead + self.conf.discreteness:
                    looked_ahead = clock.now()
                    self._send_ahead(region, by)
            if clock.now() > self.recorded_at + self.conf.discreteness:
                self._record_sweep()

    def _go_on(self) -> None:
        if not self.has_more:
            self.has_more = True
            bookings.go_on(self.alias, self.is_sequel)

    def _send_ahead(self, region: int, after: int) -> None:
        LookAhead(self.alias, region, partial(self._take, region), self.stop).run(after)

    def _resume_bulks(self) -> None:
        """Finish any committed `delay_many` whose caller died before it was all stored."""
        until = time.monotonic() + self.conf.discreteness / clock.SECOND / 2
        while time.monotonic() < until and not self.stop():
            with internal_connection(self.alias) as using:
                if not get_backend(connections[using]).resume_bulk(connections[using]):
                    return
