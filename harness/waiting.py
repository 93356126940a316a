"""Waiting on a condition instead of sleeping."""

import time
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")


def wait_for[T](
    condition: Callable[[], T | None], what: str, *, timeout: float = 60, interval: float = 0.05
) -> T:
    """Return the first true value of `condition()`, or raise `TimeoutError` naming `what`."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"Waited {timeout:g} s for {what}.")
        time.sleep(interval)
    return value
