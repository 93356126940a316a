"""The record kept outside every library: each target appends its call's number and start time."""

import os
import struct
import time
from collections.abc import Collection, Iterable

from benchmarks.environment import DIRECTORY

ENTRY = struct.Struct("qd")
PATH = DIRECTORY / "record"
PATIENCE = 60  # Seconds without a start, after which the missing calls count as lost.

_file = os.open(PATH, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)


class NotDone(Exception):
    """The work that was timed was not really done."""


def require(found: object, expected: object, what: str) -> None:
    if found != expected:
        raise NotDone(f"{what}: expected {expected}, found {found}")


def write(numbers: Iterable[int]) -> None:
    now = time.time()
    os.write(_file, b"".join([ENTRY.pack(number, now) for number in numbers]))


def count() -> int:
    return os.fstat(_file).st_size // ENTRY.size


def wait(total: int, interval: float = 0.1) -> Iterable[None]:
    """Yield every `interval` until `total` calls have started."""
    seen, deadline = 0, time.monotonic() + PATIENCE
    while (now_seen := count()) < total:
        if now_seen > seen:
            seen, deadline = now_seen, time.monotonic() + PATIENCE
        elif time.monotonic() > deadline:
            raise NotDone(f"only {seen} of {total} calls started")
        yield
        time.sleep(interval)


def take(numbers: Collection[int]) -> dict[int, float]:
    """Wait until exactly these calls have started, once each. Return when, and clear the record."""
    for _ in wait(len(numbers)):
        pass
    entries = list(ENTRY.iter_unpack(PATH.read_bytes()))
    os.ftruncate(_file, 0)
    starts = dict(entries)
    require(len(entries), len(numbers), "starts")
    require(len(starts.keys() ^ set(numbers)), 0, "calls missing, or started unasked")
    return starts
