"""Clocks and the statistics of one trial."""

import math
import time
from collections.abc import Callable, Iterable, Iterator
from datetime import UTC, datetime, timedelta

# A trial yields each figure, by name, once it has checked the work behind it.
Figures = Iterator[tuple[str, float]]


def ahead(seconds: float) -> datetime:
    return datetime.now(UTC) + timedelta(seconds=seconds)


def tomorrow() -> datetime:
    return ahead(24 * 3600)


def seconds(work: Callable[[], object]) -> float:
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def paced(numbers: Iterable[int], per_second: float) -> Iterator[int]:
    """Yield the numbers at a steady rate."""
    began = time.monotonic()
    for index, number in enumerate(numbers):
        time.sleep(max(0, began + index / per_second - time.monotonic()))
        yield number


def percentile(values: Iterable[float], percent: int) -> float:
    """By nearest rank, so always a value that was observed."""
    ordered = sorted(values)
    return ordered[math.ceil(len(ordered) * percent / 100) - 1]
