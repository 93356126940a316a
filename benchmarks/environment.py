"""What the runner tells a trial, and the trial's workers, through the environment."""

import os
from pathlib import Path

SIDE = os.environ["BENCH_SIDE"]
SCALE = float(os.environ["BENCH_SCALE"])
DIRECTORY = Path(os.environ["BENCH_DIRECTORY"])
DATABASE_URL = os.environ["BENCH_DATABASE_URL"]
BROKER_URL = os.environ["BENCH_BROKER_URL"]
POSTGRES_PID = int(os.environ["BENCH_POSTGRES_PID"])
REDIS_PID = int(os.environ["BENCH_REDIS_PID"])


def sized(full: int, least: int = 20) -> int:
    """A full run's size, scaled by `--scale`."""
    return max(least, round(full * SCALE))
