"""Schedules: storing one, holding many, and many that are due at once."""

from collections.abc import Callable
from datetime import timedelta
from functools import partial
from statistics import median

from benchmarks.environment import sized
from benchmarks.measures.lateness import FAR, far_apart, milliseconds_late, percentiles, vacuum
from benchmarks.measures.throughput import hand_over_cost, sending_cost
from benchmarks.record import require
from benchmarks.sides.base import WARM_UP
from benchmarks.sides.on_celery import queued
from benchmarks.sides.recurring import DAY, Recurring
from benchmarks.timing import Figures, ahead, seconds

# Far from now, so that nothing falls due while they are stored.
HOUR, OTHER_HOUR = ahead(6 * 3600).hour, ahead(12 * 3600).hour
PASSES = 200
# Seconds, for beat and the worker to start.
START_UP = 6


def store(side: Recurring) -> Figures:
    def rate(action: Callable[[int], object], hour: int | None, then: int) -> float:
        took = seconds(lambda: side.each(action, numbers))
        require(side.schedules(hour), then, "schedules")
        return len(numbers) / took

    numbers = range(sized(side.singles // 3))
    at_hour, at_other = (partial(side.schedule, hour=hour) for hour in (HOUR, OTHER_HOUR))
    for action in (at_hour, at_other, side.unschedule):
        side.each(action, range(-len(WARM_UP), 0))
    yield "new", rate(at_hour, HOUR, len(numbers))
    yield "unchanged", rate(at_hour, None, len(numbers))
    yield "replace", rate(at_other, OTHER_HOUR, len(numbers))
    yield "unschedule", rate(side.unschedule, None, 0)


def held(side: Recurring, *, with_delays: bool = False) -> Figures:
    yield "idle, none", _idle(side)
    total, first = sized(side.held), ahead(0) + DAY
    resting = {-n: first - n * DAY / 2 / total for n in range(1, total + 1)}
    side.schedule_many(resting, cron=False, fired=False)
    require(side.schedules(), total, "schedules")
    vacuum()
    yield "size", total
    yield "idle", _idle(side)
    yield from _lateness(side, with_delays)


def held_with_delays(side: Recurring) -> Figures:
    return held(side, with_delays=True)


def _idle(side: Recurring) -> float:
    sweep = side.sweeper()
    took = median(seconds(sweep) for _ in range(PASSES))
    require(queued(), 0, "messages")
    return took * 1000


def _lateness(side: Recurring, with_delays: bool) -> Figures:
    occurrences = far_apart(FAR + START_UP)
    side.schedule_many(occurrences, cron=False, fired=True)
    # Each halfway between two occurrences, so that both kinds meet the same sweeps.
    half = (occurrences[1] - occurrences[0]) / 2
    delays = {n + len(occurrences): at + half for n, at in occurrences.items() if with_delays}
    side.each(lambda number: side.arm(number, delays[number]), delays)
    with side.running():
        require(ahead(0) < occurrences[0], True, "ready before the first occurrence")
        late = milliseconds_late(occurrences | delays)
    yield from percentiles("occurrence", late, occurrences)
    yield "earliest", min(late[number] for number in occurrences)
    if delays:
        yield from percentiles("delay", late, delays)


def all_due(side: Recurring) -> Figures:
    total = sized(side.all_due)
    yield "size", total
    hand_over_cost(side, len(WARM_UP))
    side.clear()
    yield "plain", hand_over_cost(side, total).rate
    for name, cron, fired in [
        ("cron, first", True, False),
        ("cron", True, True),
        ("every", False, True),
    ]:
        side.clear()
        at = ahead(0).replace(second=0, microsecond=0)
        apart = timedelta(microseconds=0 if cron else 1)
        side.schedule_many({n: at - n * apart for n in range(total)}, cron=cron, fired=fired)
        vacuum()
        yield name, sending_cost(side, total).rate
        require(side.schedules(), total, "schedules that go on")
