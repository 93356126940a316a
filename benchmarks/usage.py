"""CPU time and memory of processes, with their descendants."""

import ctypes
import time
from collections.abc import Iterable
from contextlib import suppress

import psutil

_libc = ctypes.CDLL(None)


def cpu_seconds(pids: Iterable[int]) -> float:
    """CPU used so far, that of children which have ended included."""
    total = 0.0
    for process in _families(pids):
        with suppress(psutil.NoSuchProcess, OSError):
            ended = process.cpu_times()
            total += _own_cpu(process.pid) + ended.children_user + ended.children_system
    return total


def megabytes(pid: int) -> float:
    """Resident memory, summed over the family."""
    return sum(process.memory_info().rss for process in _families([pid])) / 1e6


def _own_cpu(pid: int) -> float:
    # psutil counts in ticks of 10 ms, too coarse for an idle process.
    clock = ctypes.c_int()
    if _libc.clock_getcpuclockid(pid, ctypes.byref(clock)):
        raise psutil.NoSuchProcess(pid)
    return time.clock_gettime(clock.value)


def _families(pids: Iterable[int]) -> list[psutil.Process]:
    parents = [psutil.Process(pid) for pid in pids]
    return parents + [child for parent in parents for child in parent.children(recursive=True)]
