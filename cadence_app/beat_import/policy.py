"""What the operator has decided about an import."""

from dataclasses import dataclass
from fnmatch import fnmatchcase

from cadence_app.core import clock

#: Beat loads a row five minutes before its time, and reloads every five minutes in any case. So
#: this is safe even if it never learns of the change, with a minute over for clocks that differ.
MARGIN = 360 * clock.SECOND


@dataclass(frozen=True, kw_only=True)
class Policy:
    """Plain values, as it is an argument of a call. Spans are in microseconds."""

    overdue: int | None
    #: Beat sends a task once, and its author may not have made it safe to repeat.
    attempts: int = 1
    #: Rows that beat may send within this long are left to it. None if it is stopped.
    margin: int | None = MARGIN
    #: Patterns of task names.
    tasks: tuple[str, ...] = ("*",)
    remote: tuple[str, ...] = ()
    #: What naive times mean, under `USE_TZ = False`.
    zone: str = "UTC"


def among(name: str, patterns: tuple[str, ...]) -> bool:
    return any(fnmatchcase(name, pattern) for pattern in patterns)
