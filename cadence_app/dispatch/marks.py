"""The marks that sweeps leave for each other and for `health`."""

import socket

from cadence_app import clock
from cadence_app.conf import conf
from cadence_app.models import Mark
from cadence_app.models.dialects import scalar

CLOCK = "clock:"


def sweep(region: int) -> str:
    return f"sweep:{region}"


def booking(region: int) -> str:
    return f"booking:{region}"


def scan(region: int) -> str:
    return f"scan:{region}"


def probe(region: int, queue: str) -> str:
    return f"probe:{region}:{queue}"


def this_clock() -> str:
    return CLOCK + socket.gethostname()


def swept_lately(using: str, region: int) -> bool:
    last = Mark.objects.using(using).when(sweep(region))
    return last is not None and abs(clock.now() - last) <= conf().patience


def skew(using: str) -> int:
    """How far this host's clock is ahead of the database's, at the least."""
    before = clock.now()
    theirs = int(scalar(using, "now") * clock.SECOND)
    return max(before - theirs, 0) or min(clock.now() - theirs, 0)
