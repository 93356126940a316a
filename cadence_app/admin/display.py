"""How times, durations and states are written, and in which zone."""

from contextlib import suppress
from datetime import datetime, timedelta, tzinfo
from typing import Any
from zoneinfo import ZoneInfo

from django.contrib.humanize.templatetags.humanize import naturaltime
from django.http import HttpRequest
from django.utils import timezone
from django.utils.html import format_html

from cadence_app.core.errors import InvalidCall
from cadence_app.schedules.timing import recurring

#: `zone.js` keeps the browser's time zone in this cookie.
ZONE_COOKIE = "cadence_zone"
UNITS = (("d", 86_400), ("h", 3600), ("min", 60))


def viewers_zone(request: HttpRequest) -> tzinfo:
    """Return the zone activated for this user, or else the browser's, or else `TIME_ZONE`."""
    current, named = timezone.get_current_timezone(), request.COOKIES.get(ZONE_COOKIE)
    if named and current == timezone.get_default_timezone():
        with suppress(InvalidCall):
            return ZoneInfo(str(recurring("@daily", None, named).zone))
    return current


def timestamp(moment: datetime) -> str:
    """Format a time with its seconds and zone, which the admin's own format leaves out."""
    return timezone.localtime(moment).strftime("%Y-%m-%d %H:%M:%S %Z")


def relative_time(moment: datetime) -> str:
    return str(naturaltime(moment))


def time_tag(moment: datetime | None) -> str | None:
    if moment is None:
        return None
    return format_html(
        '<time class="cadence-time" datetime="{}"><span>{}</span> <small>{}</small></time>',
        moment.isoformat(),
        relative_time(moment),
        timestamp(moment),
    )


def duration(value: timedelta) -> str:
    """Format a duration, as in "4.5 ms" or "1 h 30 min"."""
    seconds = value.total_seconds()
    if 0 < seconds < 1:
        return f"{seconds * 1000:.3g} ms"
    if seconds < 60:
        return f"{seconds:.3g} s"
    parts, left = [], round(seconds)
    for unit, size in (*UNITS, ("s", 1)):
        count, left = divmod(left, size)
        parts += [f"{count:,} {unit}"] if count else []
    return " ".join(parts)


def pluralize(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def badge(state: str) -> str:
    return format_html('<span class="cadence-state is-{0}">{0}</span>', state)


def link(url: str | None, text: Any) -> Any:
    return format_html('<a href="{}">{}</a>', url, text) if url else text


def code(text: str | None) -> str | None:
    return text and format_html("<code>{}</code>", text)


def key_or_owner(row: Any) -> str | None:
    """Format a call's or a schedule's key, or its owner and name."""
    if row.owner and row.name:
        return format_html("{} <small>{}</small>", row.owner, row.name)
    found: str | None = row.key or row.owner
    return found


def recurrence(schedule: Any) -> str:
    if schedule.cron:
        return format_html("<code>{}</code> <small>{}</small>", schedule.cron, schedule.zone)
    parts = f", in {pluralize(schedule.intervals, 'interval')}" if schedule.intervals else ""
    return f"every {duration(schedule.every)}{parts}"
