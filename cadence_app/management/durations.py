"""Durations as people type them on a command line."""

import re
from argparse import ArgumentTypeError

from cadence_app.core import clock, validation

UNITS = {"seconds": 1, "secs": 1, "minutes": 60, "mins": 60, "hours": 3600, "hrs": 3600}
UNITS |= {"days": 86_400, "weeks": 604_800}
SECONDS = {spelling: n for name, n in UNITS.items() for spelling in (name, name[:-1], name[0])}
PART = re.compile(rf"\s*(\d{{1,12}}(?:\.\d+)?)\s*({'|'.join(SECONDS)})(?![a-z])[\s,]*")


def duration(text: str) -> int:
    """Parse a duration such as "1h30m", and return it in microseconds."""
    parts = PART.findall(text.lower())
    if not parts or PART.sub("", text.lower()):
        raise ArgumentTypeError(
            f"{text!r:.80} is not a duration. Give numbers with units, such as 90s, 10m or 1h30m."
        )
    seconds = sum(float(number) * SECONDS[unit] for number, unit in parts)
    return min(round(seconds * clock.SECOND), validation.LONGEST)
