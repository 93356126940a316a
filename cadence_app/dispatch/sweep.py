"""The sweep recovers stuck calls, sends those that are due or nearly so, and prunes old ones."""

import logging
import time
from collections.abc import Callable, Iterator

from django.db import Error, connections

from cadence_app import runtime
from cadence_app.celeryapp.message import BrokerDown
from cadence_app.core import clock
from cadence_app.core.conf import conf
from cadence_app.dispatch import composer, deployments, marks, recovery
from cadence_app.dispatch.prune import prune
from cadence_app.dispatch.scheduler import due as scheduler
from cadence_app.dispatch.send import publish_claimed, send
from cadence_app.models import DelayedCall, Mark, State
from cadence_app.storage import databases, statements, surveyor
from cadence_app.storage.backends import get_backend
from cadence_app.storage.connection import internal_connection

log = logging.getLogger(__name__)

BATCH = 2000
#: A sweep that stops at MAX_AHEAD books another, this long before the first call that it left.
LEAD = clock.SECOND // 2
PRUNE_SECONDS = 1.0


class SweepFailed(Exception):
    """A database or the broker could not be used. Nothing is lost: the next sweep goes on."""


def sweep(
    *,
    unless_recent: bool = False,
    stop: Callable[[], bool] = lambda: False,
    via: str | None = None,
    progress: Callable[[int], object] = lambda _: None,
) -> int:
    """Sweep every database, and return how many calls were taken up. Any number may run at once.

    `via` is the address of the beat that asked for it, if this process did not. `progress` is
    given the count of each batch.
    """
    count, failures = 0, []
    for alias in _aliases():
        try:
            count += Sweep(alias, stop, via, progress).run(unless_recent)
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
    ) -> None:
        self.alias, self.stop, self.conf = alias, stop, conf()
        self.via = via or deployments.address()
        self.count, self.progress = 0, progress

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
        may_owe_reports = False
        for region in self.conf.regions:
            if needs_recovery := recovery.may_be_needed(self.alias, region):
                recovery.recover_from_dead_workers(self.alias, region)
                recovery.take_over_sent(self.alias, region)
            began = clock.now() + max(clock.skew.get(), 0)  # This is by the host's own clock.
            try:
                self._arm_occurrences(region)  # This goes first, as it may end stale calls.
            finally:
                self._send_due(region, began)
            self.count += self._send_ahead(region, began)
            if needs_recovery:
                recovery.probe_for_lost_messages(self.alias, region)
                may_owe_reports = True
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

    def _send(self, region: int, until: int, limit: int) -> int:
        sent = send(self.alias, statements.claim_due, region=region, until=until, limit=limit)
        self.progress(sent)
        return sent

    def _arm_occurrences(self, region: int) -> None:
        for claimed in scheduler.arm_due(self.alias, region, self.stop):
            publish_claimed(self.alias, claimed, clock.now(), region)
            self.count += len(claimed)
            self.progress(len(claimed))
            self._send_due(region, clock.now())

    def _send_due(self, region: int, by: int) -> None:
        """Send every call that was due by then, oldest first. Only locked rows are left."""
        sent = 1
        while sent and not self.stop():
            self.count += (sent := self._send(region, by, BATCH))
            if clock.now() > self.recorded_at + self.conf.discreteness:
                self._record_sweep()

    def _send_ahead(self, region: int, began: int) -> int:
        """Send calls that are nearly due, up to MAX_AHEAD, as workers hold them in memory."""
        now, count = clock.now(), 0
        until = runtime.current().horizon(now)
        if self._first_waking(region, began, until) is None:
            return 0
        with internal_connection(self.alias) as using:
            held = DelayedCall.objects.using(using).filter(
                region=self.conf.region,
                state=State.SENT,
                wake_at__gt=now + self.conf.recovery_delay,
            )
            room = self.conf.max_ahead - held.order_by("wake_at")[: self.conf.max_ahead].count()
        while count < room and not self.stop():
            limit = min(BATCH, room - count)
            count += (sent := self._send(region, until, limit))
            if sent < limit:
                return count
        if (first := self._first_waking(region, began, until)) is not None and not self.stop():
            self._book(first - LEAD if first - LEAD > clock.now() + LEAD // 5 else first)
        return count

    def _first_waking(self, region: int, after: int, until: int) -> int | None:
        with internal_connection(self.alias) as using:
            pending = DelayedCall.objects.using(using).filter(
                region=region, state=State.PENDING, wake_at__gt=after, wake_at__lte=until
            )
            first = pending.order_by("wake_at").values_list("wake_at", flat=True)[:1]
            return min(map(clock.instant, first), default=None)

    def _book(self, at: int) -> None:
        """Ask for an extra sweep at that time, unless one is booked for no later."""
        name, now = marks.booking(), clock.now()
        with internal_connection(self.alias) as using:
            booked = Mark.objects.using(using).when(name)
            if booked is not None and now < booked <= at:
                return
            Mark.objects.using(using).put(name, at)
        runtime.current().publish([composer.booked_sweep(at)])

    def _resume_bulks(self) -> None:
        """Finish any committed `delay_many` whose caller died before it was all stored."""
        until = time.monotonic() + self.conf.discreteness / clock.SECOND / 2
        while time.monotonic() < until and not self.stop():
            with internal_connection(self.alias) as using:
                if not get_backend(connections[using]).resume_bulk(connections[using]):
                    return
