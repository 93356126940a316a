"""Sweeps from beat's own process whenever no worker has got round to its tick.

A worker takes every call that is sent ahead, past its prefetch limit. Behind a backlog of those, or
of long tasks, it fetches no tick, and nothing would send, rescue, drop or report.
"""

import logging
import time

from django.db import Error, connections

from cadence_app.core import clock
from cadence_app.core.conf import conf
from cadence_app.dispatch import deployments
from cadence_app.dispatch.sweep import SweepFailed, sweep
from cadence_app.models import Mark
from cadence_app.storage import databases
from cadence_app.storage.connection import internal_connection

log = logging.getLogger(__name__)


def stand_by() -> None:
    pause = _allowance()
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
    """Returns how long until it should look again."""
    names = [deployments.entry(region, deployments.address()) for region in conf().regions]
    with internal_connection(databases.aliases()[0]) as using:
        swept = list(Mark.objects.using(using).filter(name__in=names).values_list("at", flat=True))
    last = clock.instant(min(swept)) if len(swept) == len(names) else None
    if last is not None and abs(age := clock.now() - last) < _allowance():
        return _allowance() - max(age, 0)
    sweep()
    return _allowance()


def _allowance() -> int:
    """Later than a tick that is merely slow, and soon enough that no call is sent late."""
    return (conf().discreteness + conf().look_ahead) // 2
