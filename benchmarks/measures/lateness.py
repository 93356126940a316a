"""How long after its due time a call starts."""

from collections.abc import Collection
from datetime import datetime, timedelta

from django.db import connection

from benchmarks import record
from benchmarks.environment import sized
from benchmarks.sides.base import Side
from benchmarks.timing import Figures, ahead, paced, percentile, tomorrow

# Seconds. Past Cadence's look-ahead, so that a sweep sends the call and the commit does not.
FAR = 11
NEAR = 0.2
SAMPLES = 500


def loaded(side: Side) -> Figures:
    hold(side, sized(200_000))
    yield from unloaded(side)


def unloaded(side: Side) -> Figures:
    with side.running():
        # The near calls come and go while the far ones wait, before a sweep has sent any.
        near = range(sized(SAMPLES), 2 * sized(SAMPLES))
        due = arm_far(side, lead=FAR + len(near) / 100)
        far = list(due)
        side.each(lambda n: side.arm(n, due.setdefault(n, ahead(NEAR))), paced(near, 100))
        late = milliseconds_late(due)
    yield from percentiles("far", late, far)
    yield from percentiles("near", late, near)
    yield "earliest", min(late.values())


def hold(side: Side, total: int) -> None:
    """Give it this many calls that are due tomorrow."""
    side.arm_many(range(-total, 0), tomorrow())
    record.require(side.waiting(), total, "waiting calls")
    vacuum()


def vacuum() -> None:
    with connection.cursor() as cursor:
        cursor.execute("VACUUM ANALYZE")  # Now, or autovacuum would do it during the measure.


def far_apart(lead: float) -> dict[int, datetime]:
    """Due times over more than a sweep's period, so that one sweeps among them."""
    first = ahead(lead)
    return {number: first + timedelta(seconds=number / 70) for number in range(sized(SAMPLES))}


def arm_far(side: Side, lead: float = FAR) -> dict[int, datetime]:
    due = far_apart(lead)
    side.each(lambda number: side.arm(number, due[number]), due)
    return due


def milliseconds_late(due: dict[int, datetime]) -> dict[int, float]:
    starts = record.take(due)
    return {number: (starts[number] - at.timestamp()) * 1000 for number, at in due.items()}


def percentiles(name: str, late: dict[int, float], numbers: Collection[int]) -> Figures:
    for percent in (50, 99):
        yield f"{name} p{percent}", percentile((late[number] for number in numbers), percent)
