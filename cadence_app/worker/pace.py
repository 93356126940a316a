"""How long each task's calls have lately taken in this process, and so how many make a slice."""

SLICE_SECONDS = 0.02
#: A slice is longer, up to this, rather than have fewer calls than are worth a statement.
LONGEST_SECONDS, FEWEST = 0.06, 8
#: The most calls in a slice of an ordinary task. A kill may repeat them all.
LARGEST = 400
#: A slice is at most this many times the last, as one quick call proves little.
GROWTH = 4
#: A call that takes this long gains nothing from a slice, so it gets a message of its own.
SLOW_SECONDS = 0.1

#: For each task, the seconds that one call took and the number of calls that showed it.
_latest: dict[str, tuple[float, int]] = {}


def note(task: str, seconds: float, calls: int) -> None:
    if task in _latest and seconds < SLICE_SECONDS:
        # A quick call or two, as from messages, do not make it start small again.
        before, most = _latest[task]
        if calls < most and most > GROWTH:
            share = calls / most
            _latest[task] = before * (1 - share) + seconds / calls * share, most
            return
    _latest[task] = seconds / calls, calls


def forget(task: str) -> None:
    _latest.pop(task, None)


def is_quick(task: str) -> bool:
    return task in _latest and _latest[task][0] < SLOW_SECONDS


def size(task: str, overhead: float = 0) -> int:
    """Return how many calls take about a slice's time, if each costs `overhead` seconds more."""
    seconds, calls = _latest.get(task, (SLOW_SECONDS, 1))
    fitting = round(SLICE_SECONDS / max(seconds + overhead, SLICE_SECONDS / LARGEST))
    fitting = max(fitting, min(FEWEST, int(LONGEST_SECONDS / max(seconds, 1e-6))))
    return max(1, fitting if overhead else min(fitting, calls * GROWTH))


def calls_in(task: str, seconds: float) -> int:
    """Return how many calls take that long, or none if this process has timed none."""
    return int(seconds / max(_latest[task][0], 1e-6)) if task in _latest else 0
