"""Tells Celery of the calls that ended where its tracer could not see, such as by a cancel.

The statement that ends such a call leaves its `wake_at` set, and that is cleared once Celery
knows. So the report commits or rolls back with the end, outlives a crash, and keeps no caller
waiting. A replay sets `wake_at` for its own purpose, which withdraws a report not yet made.

A sweep reports one page, and a message asks for the next. Hooks are the project's code and may be
slow, so each call's have a message of their own, which `worker.end_hooks` takes.
"""

import logging
import time
from collections.abc import Callable
from itertools import product

from cadence_app import runtime
from cadence_app.celeryapp import registry
from cadence_app.celeryapp.ends import End
from cadence_app.celeryapp.message import BrokerDown
from cadence_app.core import clock
from cadence_app.core.conf import conf
from cadence_app.dispatch import composer, result_backend
from cadence_app.models import DelayedCall
from cadence_app.models.states import REPLAYABLE, State
from cadence_app.storage import reports, statements
from cadence_app.storage.connection import internal_connection

log = logging.getLogger(__name__)

PAGE = 100
PAGE_SECONDS = 0.5


def report(alias: str, until: int) -> None:
    """Report a page, and ask for the next. At `until` another sweep has taken over."""
    if clock.now() < until and report_page(alias, _tell):
        _send(registry.REPORT, alias, until)


def _tell(alias: str, end: End) -> None:
    if end.stores_result or end.sends_event:
        if end.stores_result and end.app.conf.result_extended:
            with internal_connection(alias) as using:
                end.call.refresh_from_db(using, fields=["payload"])
        result_backend.with_timeout(end.publish)
    if end.has_hooks:
        _send(registry.CALL_HOOKS, alias, end.id, end.call.version)


def _send(name: str, *args: object) -> None:
    for _, error in runtime.current().publish([composer.own(name, *args)]):
        raise error


def report_page(alias: str, tell: Callable[[str, End], object]) -> bool:
    """Give `tell` a page of ends, and return whether to go on. It raises to be given one again."""
    began, deadline = clock.now(), time.monotonic() + PAGE_SECONDS
    page = _unreported(alias)
    settled = [end.id for end in page if not end.matters]
    more, count, failure = len(page) == PAGE, 0, None
    for end in (end for end in page if end.matters):
        if time.monotonic() > deadline:
            more = True
            break
        # Without hooks, it does no harm if two sweeps both report an end.
        if end.has_hooks and not _put_off(alias, end):
            continue
        try:
            tell(alias, end)
        except Exception as error:
            failure = end.call, error
            _put_off(alias, end)
            if isinstance(error, TimeoutError | BrokerDown):
                more = False  # An outage would fail the others too.
                break
        else:
            if not end.has_hooks:
                settled.append(end.id)
                continue
        count += 1
    if failure:
        log.warning("Celery will be told later how %s ended: %r", *failure)
    if settled:
        with internal_connection(alias) as using:
            count += len(statements.reported(using, ids=settled, until=began))
    # Rows that a transaction holds would be read again and again.
    return more and count > 0


def _unreported(alias: str) -> list[End]:
    """Cancels come last, as there may be a million of them and none has hooks."""
    page: list[End] = []
    with internal_connection(alias) as using:
        owed = DelayedCall.objects.using(using).filter(wake_at__lte=clock.now()).order_by("wake_at")
        # Each is one range of the index. Asked for several, the database might read every call.
        for state, region in product((*REPLAYABLE, State.CANCELLED), conf().regions):
            page += reports.ends_of(owed.filter(region=region, state=state), PAGE - len(page))
    return page


def _put_off(alias: str, end: End) -> bool:
    """Keep sweeps from the report for a lease, and return whether this one was the first to."""
    now, which = clock.now(), {"ids": [end.id], "version": end.call.version}
    with internal_connection(alias) as using:
        return bool(statements.put_off_report(using, now=now, until=now + conf().lease, **which))
