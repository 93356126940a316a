"""Waiting on a condition instead of sleeping."""

import os
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from statistics import mean

PATIENCE = 180
"""The seconds after which a wait is taken for a hang. It is no claim about speed."""


def wait_for[T](
    condition: Callable[[], T | None],
    what: str,
    *,
    timeout: float = PATIENCE,
    interval: float = 0.05,
) -> T:
    """Return the first true value of `condition()`, or raise `TimeoutError` naming `what`."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"Waited {timeout:g} s for {what}.")
        time.sleep(interval)
    return value


def wait_for_a_core() -> None:
    """Wait until few threads want each core, so that a slow machine runs fewer tests at once."""

    def runnable() -> int:
        time.sleep(0.02)
        return int(Path("/proc/loadavg").read_text().split()[3].partition("/")[0]) - 1

    most = 2 * (os.process_cpu_count() or 1)
    # Only Linux has the file. If the machine never gets quiet, the test runs anyway.
    with suppress(OSError):
        wait_for(lambda: mean(runnable() for _ in range(25)) <= most, "a core", timeout=120)
