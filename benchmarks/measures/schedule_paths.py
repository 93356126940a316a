"""The paths of schedules that only Cadence has, or that are compared across databases."""

import time_machine

from benchmarks.cost import Cost, cost
from benchmarks.environment import sized
from benchmarks.measures import paths, schedules, survey
from benchmarks.measures.schedules import HOUR
from benchmarks.measures.throughput import sending_cost
from benchmarks.project.tasks import ordinary
from benchmarks.record import require
from benchmarks.sides.cadence import Cadence, daily
from benchmarks.sides.recurring import DAY
from benchmarks.timing import Figures, ahead


def store(side: Cadence) -> Figures:
    yield from schedules.store(side)
    size = sized(side.singles // 3)
    yield "owned", survey.from_empty(schedule_owned, size)[size].rate


def schedule_new(size: int) -> Cost:
    side = Cadence()
    spent = cost(size, lambda: [side.schedule(number, HOUR) for number in range(size)])
    require(side.schedules(HOUR), size, "schedules")
    return spent


def schedule_owned(size: int) -> Cost:
    owners, terms = paths.owners(size, armed=False), daily(HOUR)
    spent = cost(
        size, lambda: [each.delays.schedule(ordinary.s(0), name="due", **terms) for each in owners]
    )
    require(Cadence().schedules(HOUR), size, "schedules")
    return spent


def hand_over(size: int) -> Cost:
    """Stored one by one, a day ago, so that on any database each has one occurrence due."""
    with time_machine.travel(ahead(0) - DAY):
        schedule_new(size)
    return sending_cost(Cadence(), size)
