"""The options of an import."""

from dataclasses import dataclass
from fnmatch import fnmatchcase

from cadence_app.core import clock

#: Beat loads a row five minutes before its time, and reloads every five minutes in any case. So
#: this margin is safe even if beat never learns of the change, with a minute for clock skew.
MARGIN = 360 * clock.SECOND


@dataclass(frozen=True, kw_only=True)
class Policy:
    """The options, with durations in microseconds.

    They are stored as an argument of the recovery call, so they are plain values with fixed names.
    """

    overdue: int | None
    #: Beat sends a task once, and its author may not have made it safe to repeat.
    attempts: int = 1
    #: Rows that beat may send within this long are left to it. None means that beat is stopped.
    margin: int | None = MARGIN
    #: Only tasks that match `tasks` are imported. Those that match `remote` are another service's.
    tasks: tuple[str, ...] = ("*",)
    remote: tuple[str, ...] = ()
    #: Under `USE_TZ = False`, naive times are read in this zone.
    zone: str = "UTC"


def matches_any(name: str, patterns: tuple[str, ...]) -> bool:
    return any(fnmatchcase(name, pattern) for pattern in patterns)
