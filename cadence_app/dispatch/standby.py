"""Sweeps from beat's own process whenever no worker has got round to its tick.

A worker takes every call that is sent ahead, past its prefetch limit. Behind a backlog of those, or
of long tasks, it fetches no tick, and nothing would send, recover, drop or report.
"""

import logging
import time

from django.db import Error, connections

from cadence_app import runtime
from cadence_app.core import clock
from cadence_app.core.conf import conf
from cadence_app.dispatch import deployments
from cadence_app.dispatch.sweep import SweepFailed, sweep
from cadence_app.models import Mark
from cadence_app.storage import databases
from cadence_app.storage.connection import in_sweep_loop, internal_connection

log = logging.getLogger(__name__)


def stand_by() -> None:
    in_sweep_loop.set(True)
    pause = _longest_gap()
    while True:
        time.sleep(pause / clock.SECOND)
        try:
            pause = sweep_if_overdue()
        except Exception as error:
            expected = isinstance(error, SweepFailed | Error)
            log.warning("Beat cannot sweep: %s", error, exc_info=not expected)
            connections.close_all()
            pause = conf().discreteness


def sweep_if_overdue() -> int:
    """Sweep if no worker has done so in time, and return how long to wait until the next look."""
    names = [deployments.entry(region, deployments.address()) for region in conf().regions]
    alias = databases.first()
    with runtime.current().allowing_for_skew(alias), internal_connection(alias) as using:
        now = clock.now()
        swept = list(Mark.objects.using(using).filter(name__in=names).values_list("at", flat=True))
    last = clock.instant(min(swept)) if len(swept) == len(names) else None
    if last is not None and abs(age := now - last) < _longest_gap():
        return _longest_gap() - max(age, 0)
    sweep()
    return _longest_gap()


def _longest_gap() -> int:
    """Return a wait that is longer than a slow tick's, and too short for a call to be sent late."""
    return (conf().discreteness + conf().look_ahead) // 2
