"""Reads a day-of-week field as cron does, with Sunday as 0 or 7, and as Quartz does, with it as 1.

Each reading is returned with the days as names, which mean the same everywhere. It is None if that
system would refuse the field.
"""

import re

from cronsim import CronSimError
from cronsim.cronsim import SYMBOLIC_DAYS, CronSim, Field

DAY = rf"[1-7]|{'|'.join(SYMBOLIC_DAYS)}"
QUARTZ_TERM = re.compile(
    rf"(?P<first>{DAY})(?P<which>L|#[1-5])|(?:\*|(?P<low>{DAY})(?:-(?P<high>{DAY}))?)(?:/([1-7]))?"
)


def for_cronsim(field: str) -> str:
    """Return the field with numbers where cronsim takes no name: in `FRIL` and `SAT-SUN`."""
    field = re.sub(r"(?<!SUN)-SUN\b", "-7", field)
    last = rf"\b({'|'.join(SYMBOLIC_DAYS)})L\b"
    return re.sub(last, lambda found: f"{SYMBOLIC_DAYS.index(found[1])}L", field)


def in_cron(field: str) -> str | None:
    try:
        items = Field.DOW.parse(for_cronsim(field))
    except CronSimError:
        return None
    once_a_month = {
        SYMBOLIC_DAYS[item[0] % 7] + ("L" if item[1] == CronSim.LAST else f"#{item[1]}")
        for item in items
        if isinstance(item, tuple)
    }
    return _named({item % 7 for item in items if isinstance(item, int)}, once_a_month)


def in_quartz(field: str) -> str | None:
    days: set[int] = set()
    once_a_month = set()
    for term in ("SAT" if field == "L" else field).split(","):
        if not (found := QUARTZ_TERM.fullmatch(term)):
            return None
        first, which, low, high, step = found.groups()
        if which:
            once_a_month.add(SYMBOLIC_DAYS[_index(first)] + which)
            continue
        start = _index(low or "SUN")
        end = _index(high or (low if low and not step else "SAT"))
        # A range may wrap round the end of the week.
        days |= {day % 7 for day in range(start, start + (end - start) % 7 + 1, int(step or 1))}
    return _named(days, once_a_month)


def _index(day: str) -> int:
    return int(day) - 1 if day.isdigit() else SYMBOLIC_DAYS.index(day)


def _named(days: set[int], once_a_month: set[str]) -> str:
    names = [SYMBOLIC_DAYS[day] for day in sorted(days)]
    if len(days) > 2 and max(days) - min(days) == len(days) - 1:
        names = [f"{names[0]}-{names[-1]}"]
    return ",".join(names + sorted(once_a_month))
