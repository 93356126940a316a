"""Arming and cancelling from one process, each call in a transaction of its own."""

from collections.abc import Callable

from benchmarks.environment import sized
from benchmarks.project.tasks import ordinary
from benchmarks.record import require
from benchmarks.sides.base import WARM_UP, Side
from benchmarks.sides.on_celery import queued
from benchmarks.timing import Figures, seconds, tomorrow


def baseline(side: Side) -> Figures:
    """`task.delay()`, the yardstick of most ratios."""
    numbers = range(sized(4000))
    side.each(ordinary.delay, WARM_UP)
    took = seconds(lambda: side.each(ordinary.delay, numbers))
    require(queued(), len(WARM_UP) + len(numbers), "messages")
    yield "task.delay", len(numbers) / took


def plain(side: Side) -> Figures:
    """Celery, which has no keys and no stored cancel."""
    yield from baseline(side)
    yield "arm", _singles(side, [])
    yield "bulk", _bulk(side)


def peer(side: Side) -> Figures:
    handles: list[object] = []
    yield "arm", _singles(side, handles)
    yield "keyed", _singles(side, [], prefix="key:")
    yield "cancel", _rate(side, -len(handles), lambda: side.each(side.cancel, handles))
    yield "bulk", _bulk(side)


def _singles(side: Side, handles: list[object], prefix: str | None = None) -> float:
    at, first = tomorrow(), len(WARM_UP)
    numbers = range(first, first + sized(side.singles))

    def arm(number: int) -> object:
        return side.arm(number, at, prefix and f"{prefix}{number}")

    side.each(arm, WARM_UP)
    return _rate(side, len(numbers), lambda: handles.extend(side.each(arm, numbers)))


def _bulk(side: Side) -> float:
    numbers = range(sized(side.bulk))
    side.arm_many(WARM_UP, tomorrow())
    return _rate(side, len(numbers), lambda: side.arm_many(numbers, tomorrow()))


def _rate(side: Side, change: int, work: Callable[[], object]) -> float:
    """Calls a second, of work that must change the number waiting by `change`."""
    before = side.waiting()
    took = seconds(work)
    require(side.waiting(), before + change, "waiting calls")
    return abs(change) / took
