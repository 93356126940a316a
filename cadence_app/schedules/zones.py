"""Checks a time zone's name. An error suggests another only where the intent is plain."""

import re
from datetime import timedelta, timezone
from difflib import get_close_matches
from functools import cache
from typing import Any
from zoneinfo import ZoneInfo, available_timezones

from tzlocal.windows_tz import win_tz

from cadence_app.core.errors import InvalidCall
from cadence_app.core.validation import MAX_NAME

#: IANA has these as zones without summer time, but people mean the first of each pair by them.
MISLEADING = {
    "EST": ("America/New_York", "America/Panama"),
    "MST": ("America/Denver", "America/Phoenix"),
}
OFFSET = re.compile(r"(?:utc|gmt)?_?([+-])_?(\d\d?)(?::?00)?")
NO_HINT = "Give the name of a place, such as Europe/Paris."


def normalized(given: Any) -> str:
    """Return the IANA name of a zone that a caller gave."""
    if isinstance(given, str) and (pair := MISLEADING.get(given.strip().upper())):
        raise InvalidCall(
            f'zone is {given!r:.80}, which has no summer time. Write zone="{pair[0]}" to follow '
            f'the clocks, or zone="{pair[1]}" for one offset all year.'
        )
    return iana_name(given)


def iana_name(given: Any) -> str:
    if isinstance(given, timezone):
        # A fixed offset may carry the name of a zone with summer time, such as "CET".
        given_name = str(timezone(given.utcoffset(None)))
    else:
        given_name = str(given.key if isinstance(given, ZoneInfo) else given)
    name = _folded(given_name)
    if name not in _zones():
        raise InvalidCall(f"zone is {given!r:.80}, which is not an IANA time zone. {_hint(name)}")
    return _zones()[name]


def _folded(name: str) -> str:
    return name.strip().replace(" ", "_").replace("\N{MINUS SIGN}", "-").lower()[:MAX_NAME]


def _hint(name: str) -> str:
    if offset := OFFSET.fullmatch(name):
        hours = int(offset[1] + offset[2])
        if fixed := _zones().get(f"etc/gmt{-hours:+}"):
            return (
                f"{NO_HINT} For {timezone(timedelta(hours=hours))} all year, write "
                f'zone="{fixed}": such names have the opposite sign.'
            )
    windows = {_folded(theirs): ours for theirs, ours in win_tz.items()}
    likely = windows.get(name) or _likely_place(name)
    return f"Did you mean {likely!r}?" if likely else NO_HINT


def _likely_place(name: str) -> str | None:
    """Return the one zone of a city that was given alone, or misspelt under its own area."""
    area, _, city = name.rpartition("/")
    places = [each.rpartition("/") for each in _zones() if "/" in each and each[:4] != "etc/"]
    if area:
        # Only the cities are compared, or the shared area would make Boston look like Creston.
        cities = [each for within, _, each in places if within == area]
        found = [f"{area}/{each}" for each in get_close_matches(city, cities, cutoff=0.87)]
    else:
        found = ["".join(place) for place in places if place[2] == city]
    return _zones()[found[0]] if len(found) == 1 else None


@cache
def _zones() -> dict[str, str]:
    # "localtime" would mean another zone on each host.
    return {name.lower(): name for name in available_timezones() - {"localtime"}}
