"""Recovers calls whose worker died or whose message was lost. Lateness alone proves neither."""

import logging
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from django.db import IntegrityError, OperationalError
from django.db.models import Count, Min

from cadence_app.celeryapp.message import BrokerDown
from cadence_app.core import clock, events
from cadence_app.core.conf import conf
from cadence_app.dispatch import follow_up, immediate, marks, result_backend
from cadence_app.dispatch.send import send
from cadence_app.models import DelayedCall, Mark, State
from cadence_app.models.states import REPLAYABLE
from cadence_app.storage import reports, statements, transitions
from cadence_app.storage.attempts import AttemptResult
from cadence_app.storage.connection import internal_connection
from cadence_app.storage.querysets import unblocked

log = logging.getLogger("cadence_app.dispatch.rescue")

BATCH = 5000
#: The longest that a call waits to be sent again after a worker has lacked its task.
LONGEST_BOUNCE = 60 * clock.SECOND


def worker_lost(reason: str) -> AttemptResult:
    """Count the loss as an attempt, or a call that kills its worker would go on for ever."""
    return AttemptResult(State.PENDING, reason, longest_wait=conf().heartbeat, lost=True)


def unless_succeeded(alias: str, call_id: str, lost: AttemptResult) -> AttemptResult:
    """Return the end of an attempt whose process was lost. It may have stored its result first."""
    with internal_connection(alias) as using:
        found = reports.ends_of(DelayedCall.objects.using(using).filter(pk=call_id))
    try:
        if any(e.stores_result and result_backend.with_timeout(e.has_succeeded) for e in found):
            return AttemptResult(State.DONE, lost.reason)
    except Exception as error:
        log.warning("Cannot tell whether the lost call %s had succeeded: %r", call_id, error)
    return lost


def may_be_needed(alias: str, region: int) -> bool:
    """Return whether any call may need recovery. This spares an idle sweep the other queries."""
    until = clock.now() if region == conf().region else clock.LATEST
    with internal_connection(alias) as using:
        # A call that has ended wakes only while Celery is owed the news.
        states = (State.RUNNING, State.SENT, State.CANCELLED, *REPLAYABLE)
        out = DelayedCall.objects.using(using).filter(
            region=region, state__in=states, wake_at__lte=until
        )
        return bool(out.order_by("state", "wake_at").values("pk")[:1])


def take_over_sent(alias: str, region: int) -> None:
    """Release all that a region sent to its own broker before it fell silent, with no probe.

    A claim gives a call the claimer's rank, so no call that is sent under another rank is in this
    broker. While that region still sweeps, its calls are left to probes. Otherwise two regions
    could pass them to and fro.
    """
    if region == conf().region:
        return
    with internal_connection(alias) as using:
        if marks.swept_lately(using, region):
            return
        sent = DelayedCall.objects.using(using).filter(
            region=region, state=State.SENT, wake_at__lte=clock.LATEST
        )
        queues = [queue for queue, _ in sent.values_list("queue").annotate(Count("pk"))]
    if count := sum(_release(alias, region, queue, clock.LATEST) for queue in queues):
        log.warning("Region %d is silent. Taking over %d calls that it had sent.", region, count)


def _release(alias: str, region: int, queue: str, before: int) -> int:
    count, lost = 0, {"region": region, "queue": queue, "before": before}
    while True:
        with internal_connection(alias) as using:
            released = len(statements.release_lost(using, limit=BATCH, **lost))
        count += released
        if released < BATCH:
            return count


def recover_from_dead_workers(alias: str, region: int) -> None:
    """End the attempts whose lease has been seen expired twice.

    After a database outage every lease has expired, and live workers renew theirs in between.
    """
    now = clock.now()
    with internal_connection(alias) as using:
        expired = DelayedCall.objects.using(using).filter(
            region=region, state=State.RUNNING, wake_at__lte=now
        )
        silent = list(expired.values_list("pk", "worker", "suspect", "wake_at")[:BATCH])
        if silent:
            statements.suspect(
                using, now=now, look_again=now + conf().recovery_delay, region=region
            )
    for call_id, worker, suspect, wake_at in silent:
        if suspect:
            result = worker_lost(f"WorkerLost: {worker} stopped renewing its lease")
            result = unless_succeeded(alias, str(call_id), result)
            _end_attempt(alias, str(call_id), result, suspect=True, wake_at=wake_at)


def _end_attempt(alias: str, call_id: str, result: AttemptResult, **still: Any) -> None:
    jobs: list[Callable[[], bool]] = []
    # A caller's transaction may hold the row or its key. Then the next sweep tries again.
    with suppress(IntegrityError, OperationalError):
        follow_up.end_attempt(alias, call_id, result, jobs.append, **still)
    for job in jobs:
        job()


def probe_for_lost_messages(alias: str, region: int) -> None:
    """Send one more copy of the longest-waiting call of each queue that is behind.

    In a backlog the original comes first, and the copy is the only cost. If the copy comes first,
    the worker that gets it calls `resend_lost`.
    """
    settings, now = conf(), clock.now()
    with internal_connection(alias) as using:
        stored = Mark.objects.using(using)
        stale = DelayedCall.objects.using(using).filter(
            region=region, state=State.SENT, wake_at__lte=now
        )
        if not stale.order_by("wake_at").values("pk")[:1]:
            return
        if not stored.take(marks.scan(region), settings.heartbeat):
            return
        queues = unblocked(stale).values_list("queue")
        behind = [
            row
            for row in queues.annotate(Count("pk"), Min("due_at"))
            if stored.take(marks.probe(region, row[0]), settings.probe_interval)
        ]
    for queue, count, oldest in behind:
        seconds = (now - clock.instant(oldest)) / clock.SECOND
        log.warning("The queue %r is %.0f s behind, with %d calls late.", queue, seconds, count)
        try:
            _drop_late(alias, region, queue)
            send(alias, statements.probe, region=region, queue=queue, limit=1)
        except BrokerDown:
            # The broker may come back empty, and the next probe should not have to wait.
            with internal_connection(alias) as using:
                unspent = [marks.probe(region, row[0]) for row in behind]
                Mark.objects.using(using).filter(name__in=unspent).delete()
            raise


def _drop_late(alias: str, region: int, queue: str) -> None:
    """Drop the sent calls that can no longer start, as each would use up a probe."""
    now = clock.now()
    with internal_connection(alias) as using:
        stale = DelayedCall.objects.using(using).filter(
            region=region, state=State.SENT, wake_at__lte=now, queue=queue
        )
        rows = stale.order_by("wake_at").values_list("pk", transitions.start_by())[:BATCH]
        late = [pk.hex for pk, start_by in rows if start_by < now]
        dropped = statements.drop(using, now=now, ids=late) if late else []
    events.dropped(alias, dropped, now)


def resend_lost(alias: str, call_id: str, probed_at: int) -> None:
    """Send again all that was sent before a probe that got through, and has not started."""
    count = 0
    with internal_connection(alias) as using:
        where = DelayedCall.objects.using(using).filter(pk=call_id).values_list("queue", flat=True)
        queue = where.first()
    if queue is None:
        return
    for region in conf().regions:
        count += _release(alias, region, queue, probed_at)
        with internal_connection(alias) as using:
            # More may turn out to be lost, so the next probe need not wait.
            Mark.objects.using(using).filter(name=marks.probe(region, queue)).delete()
    log.warning("Messages to %r were lost, or are stuck. Sending %d more again.", queue, count)
    if count:
        immediate.send_if_near(alias, clock.now(), None)
