"""Calls the errbacks and hooks of a call that ended where Celery's tracer could not see."""

import logging
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial

from cadence_app.celeryapp.ends import End
from cadence_app.core import clock
from cadence_app.core.conf import conf
from cadence_app.core.errors import Refused
from cadence_app.models import DelayedCall
from cadence_app.propagation import context
from cadence_app.storage import statements
from cadence_app.storage.connection import in_worker, internal_connection
from cadence_app.worker.background import background

log = logging.getLogger(__name__)

#: After this long a try is the last, or hooks that kill their process would do so for ever.
TRY_FOR = 15 * 60 * clock.SECOND


def call(alias: str, call_id: str, version: int, *, eager: bool = False) -> None:
    """Call the hooks, unless another message has. If this raises or dies, a sweep asks again."""
    with internal_connection(alias) as using:
        row = DelayedCall.objects.using(using).filter(pk=call_id, version=version).first()
        if row is None or row.finished_at is None:
            return
        until = clock.now() + conf().lease
        if not statements.claim_hooks(using, ids=[call_id], version=version, until=until):
            return
    if clock.now() > clock.instant(row.finished_at) + TRY_FOR:
        _report_at(alias, call_id, version + 1, None)
    with reporting(alias, call_id, version + 1):
        _call_in_context(End(row, events=False), eager)


@contextmanager
def reporting(alias: str, call_id: str, version: int) -> Iterator[None]:
    """Keep sweeps from a call's report during the block. If it raises or dies, they make it."""
    write = partial(_report_at, alias, call_id, version)
    ended, heartbeat = threading.Event(), conf().heartbeat / clock.SECOND

    def renew() -> None:
        if not ended.is_set():
            write(clock.now() + conf().lease)
            background.submit(renew, heartbeat)

    if in_worker.is_set():
        background.submit(renew, heartbeat)
    try:
        yield
    finally:
        ended.set()
    background.run_now(partial(write, None))


def _call_in_context(end: End, eager: bool) -> None:
    with ExitStack() as stack:
        try:
            context.restore({end.call.context}, stack)
        except Refused as error:  # Its tenant is gone, say.
            log.warning("The hooks of %s are not called: %s", end.call, error)
        else:
            end.call_hooks(eager=eager)


def _report_at(alias: str, call_id: str, version: int, until: int | None) -> None:
    which = {"ids": [call_id], "version": version}
    with internal_connection(alias) as using:
        if until is None:
            statements.hooks_called(using, **which)
        else:
            statements.renew_hooks(using, until=until, **which)
