"""Names the marks, the timestamped rows that sweeps leave for each other and for `health`."""

import socket

from django.db import connections

from cadence_app.core import clock
from cadence_app.core.conf import conf
from cadence_app.dispatch import deployments
from cadence_app.models import Mark
from cadence_app.storage.backends import get_backend

CLOCK = "clock:"


def sweep(region: int) -> str:
    """Name the mark of the last sweep by any deployment whose own rank this is."""
    return f"sweep:{region}"


def _here() -> str:
    """Name this deployment, as what it has sent to its broker must not hold back another."""
    return f"{conf().region}:{deployments.address()}"


def booking() -> str:
    return f"booking:{_here()}"


def shelving() -> str:
    """Name the mark that stands while one sweep after another goes through a large backlog."""
    return f"shelving:{_here()}"


def drain(region: int, queue: str, rank: int) -> str:
    return f"drain:{region}:{_here()}:{rank}:{queue}"


def behind(region: int, queue: str) -> str:
    return f"behind:{region}:{_here()}:{queue}"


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
    """Return the least by which this host's clock is ahead of the database's."""
    before = clock.now()
    theirs = int(get_backend(connections[using]).now(connections[using]) * clock.SECOND)
    return max(before - theirs, 0) or min(clock.now() - theirs, 0)
