"""Tells Celery of the calls that ended where its tracer could not see, such as by a cancel.

The statement that ends such a call leaves its `wake_at` set, and a sweep clears that once Celery
knows. So the report commits or rolls back with the end, outlives a crash, and keeps no caller
waiting. A replay sets `wake_at` for its own purpose, which withdraws a report not yet made.
"""

import logging
import os
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import cache

from django.db import connections

from cadence_app import runtime
from cadence_app.celeryapp import ends, registry
from cadence_app.celeryapp.ends import End
from cadence_app.core import clock
from cadence_app.core.conf import conf
from cadence_app.models import DelayedCall, Mark
from cadence_app.models.states import REPLAYABLE, State
from cadence_app.propagation import context
from cadence_app.storage import statements
from cadence_app.storage.connection import internal_connection

log = logging.getLogger(__name__)

PAGE = 500
#: How long a sweep waits for the result backend, which by itself would retry for much longer.
TIMEOUT_SECONDS = 2.0
#: The mark by which a worker says that it sends task events, which a monitor may turn on at will.
EVENTS = "events"


def report_ends(alias: str) -> int:
    """Report ends for up to half the time between sweeps, and return how many were dealt with."""
    count, deadline = 0, time.monotonic() + conf().discreteness / clock.SECOND / 2
    while time.monotonic() < deadline and (page := _unreported(alias)):
        count += (reported := _report_page(alias, page, deadline))
        if reported < PAGE:
            break
    return count


def note_events(alias: str) -> None:
    with internal_connection(alias) as using:
        Mark.objects.using(using).put(EVENTS, clock.now())


def _unreported(alias: str) -> list[End]:
    with internal_connection(alias) as using:
        calls = DelayedCall.objects.using(using).filter(
            region__in=conf().regions,
            state__in=(State.CANCELLED, *REPLAYABLE),
            wake_at__lte=clock.now(),
        )
        page = list(calls.defer("payload", "history")[:PAGE])
        if not page:
            return []
        noted = Mark.objects.using(using).when(EVENTS)
    events = noted is not None or ends.wants_events(registry.celery_app())
    return [End(call, events) for call in page]


def _report_page(alias: str, page: list[End], deadline: float) -> int:
    """Report until one fails or the time is up, as an outage would fail the others too."""
    began, count = clock.now(), 0
    settled = [end.id for end in page if not end.matters]
    for end in (end for end in page if end.matters):
        if time.monotonic() > deadline:
            break
        try:
            if end.call.state == State.CANCELLED:
                # Nothing follows a cancel and it has no hooks, so two sweeps may both report it.
                _report(alias, end)
                settled.append(end.id)
            else:
                count += _report_once(alias, end)
        except Exception as error:
            log.warning("Celery will be told later how %s ended: %r", end.call, error)
            _claim(alias, end)
            break
    if settled:
        with internal_connection(alias) as using:
            count += len(statements.reported(using, ids=settled, until=began))
    return count


def _claim(alias: str, end: End) -> int | None:
    """Keep other sweeps from the report for a lease, and return when that ends if it was free."""
    now = clock.now()
    until = now + conf().lease
    with internal_connection(alias) as using:
        which = {"ids": [end.id], "version": end.call.version}
        return until if statements.claim_report(using, now=now, until=until, **which) else None


def _report_once(alias: str, end: End) -> bool:
    if (until := _claim(alias, end)) is None:
        return False
    _report(alias, end)
    with internal_connection(alias) as using:
        return bool(statements.reported_claim(using, ids=[end.id], until=until))


def _report(alias: str, end: End) -> None:
    if end.needs_arguments:
        with internal_connection(alias) as using:
            end.call.refresh_from_db(using, fields=["payload"])
    with ExitStack() as stack:
        if end.has_hooks:
            context.restore({end.call.context}, stack)
        runtime.current().report_end(end)


def publish_with_timeout(end: End) -> None:
    """Store the result and send the event on a thread that the sweep can stop waiting for."""
    future = _executor(os.getpid()).submit(_publish, end)
    try:
        future.result(TIMEOUT_SECONDS)
    finally:
        future.cancel()


def _publish(end: End) -> None:
    try:
        end.publish()
    except Exception:
        connections.close_all()  # The result backend may be Django's database.
        raise


@cache
def _executor(pid: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(1, thread_name_prefix="cadence-results")
