"""Many calls due at once: handed over to workers, and run to the end."""

from benchmarks import record
from benchmarks.cost import Cost, cost
from benchmarks.environment import sized
from benchmarks.project.tasks import batched
from benchmarks.sides.base import Side
from benchmarks.sides.on_celery import OnCelery
from benchmarks.timing import Figures
lazy from benchmarks.sides.cadence import Cadence


def hand_over(side: OnCelery) -> Figures:
    total = sized(side.hand_overs)
    yield "hand-over", hand_over_cost(side, total).rate


def hand_over_cost(side: OnCelery, total: int) -> Cost:
    before = side.handed_over()
    side.release(range(total))
    record.require(side.handed_over(), before, "calls before the hand-over")
    return sending_cost(side, total, before)


def sending_cost(side: OnCelery, total: int, before: int = 0) -> Cost:
    """Of all that is due, when `before` calls are handed over already."""
    spent = cost(total, lambda: side.hand_over(total))
    record.require(side.handed_over(), before + total, "calls handed over")
    return spent


def burst(side: Side) -> Figures:
    with side.running():
        yield "burst", _ordinary(side)


def burst_and_batches(side: Cadence) -> Figures:
    with side.running():
        yield "burst", _ordinary(side)
        numbers = range(sized(100_000, least=5000))
        side.release_signatures(map(batched.s, numbers))
        yield "batched", rate(numbers)


def _ordinary(side: Side) -> float:
    numbers = range(sized(side.burst, least=200))
    side.release(numbers)
    return rate(numbers)


def rate(numbers: range) -> float:
    """From the first start to the last, so that no side pays for the wait until its next poll."""
    starts = record.take(numbers).values()
    first = min(starts)
    return sum(start > first for start in starts) / (max(starts) - first)
