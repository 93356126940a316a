"""The marks that sweeps leave for each other and for `health`."""

import socket

from django.db import connections

from cadence_app.core import clock
from cadence_app.core.conf import conf
from cadence_app.dispatch import deployments
from cadence_app.models import Mark
from cadence_app.storage.backends import get_backend

CLOCK = "clock:"


def sweep(region: int) -> str:
    """The last sweep by any deployment whose own rank this is."""
    return f"sweep:{region}"


def _here() -> str:
    """What one deployment has sent to its broker must not hold back another."""
    return f"{conf().region}:{deployments.address()}"


def booking() -> str:
    return f"booking:{_here()}"


def scan(region: int) -> str:
    return f"scan:{region}:{_here()}"


def probe(region: int, queue: str) -> str:
    return f"probe:{region}:{_here()}:{queue}"


def this_clock() -> str:
    return CLOCK + socket.gethostname()


def swept_lately(using: str, region: int) -> bool:
    last = Mark.objects.using(using).when(sweep(region))
    return last is not None and abs(clock.now() - last) <= conf().stale_after


def skew(using: str) -> int:
    """How far this host's clock is ahead of the database's, at the least."""
    before = clock.now()
    theirs = int(get_backend(connections[using]).now(connections[using]) * clock.SECOND)
    return max(before - theirs, 0) or min(clock.now() - theirs, 0)
