"""How many statements one call costs Cadence, counted in libpq's trace of the connection."""

import tempfile
from collections.abc import Callable
from statistics import median

from django.db import connection

from benchmarks.measures import arming
from benchmarks.record import require
from benchmarks.sides.base import Side
from benchmarks.timing import Figures, tomorrow

CALLS = range(100)


def arm_and_count(side: Side) -> Figures:
    yield from arming.peer(side)
    at, before, ids = tomorrow(), side.waiting(), []
    counts = {
        "arm": _statements(lambda number: ids.append(side.arm(number, at))),
        "keyed": _statements(lambda number: side.arm(number, at, f"counted:{number}")),
        "cancel": _statements(lambda number: side.cancel(ids[number])),
    }
    require(side.waiting(), before + len(CALLS), "waiting calls")
    yield from ((f"{name} statements", count) for name, count in counts.items())


def _statements(action: Callable[[int], object]) -> float:
    """The usual case: the median call's."""
    counts, wire = [], connection.connection.pgconn
    for number in CALLS:
        with tempfile.TemporaryFile() as trace:
            wire.trace(trace.fileno())
            action(number)
            wire.untrace()
            trace.seek(0)
            counts.append(trace.read().count(b"\tCommandComplete\t"))
    return median(counts)
