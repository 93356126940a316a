"""How times, spans and states are written, and in which zone."""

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

#: Set by `zone.js`.
ZONE_COOKIE = "cadence_zone"
UNITS = (("d", 86_400), ("h", 3600), ("min", 60))


def viewers_zone(request: HttpRequest) -> tzinfo:
    """The active one if it is not the site's, or else the browser's, or else the site's."""
    current, named = timezone.get_current_timezone(), request.COOKIES.get(ZONE_COOKIE)
    if named and current == timezone.get_default_timezone():
        with suppress(InvalidCall):
            return ZoneInfo(str(recurring("@daily", None, named).zone))
    return current


def stamp(moment: datetime) -> str:
    """The admin's own format leaves out the seconds and the zone."""
    return timezone.localtime(moment).strftime("%Y-%m-%d %H:%M:%S %Z")


def relative(moment: datetime) -> str:
    return str(naturaltime(moment))


def when(moment: datetime | None) -> str | None:
    if moment is None:
        return None
    return format_html(
        '<time class="cadence-time" datetime="{}"><span>{}</span> <small>{}</small></time>',
        moment.isoformat(),
        relative(moment),
        stamp(moment),
    )


def span(value: timedelta) -> str:
    """Such as "4.5 ms" or "1 h 30 min"."""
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


def amount(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def badge(state: str) -> str:
    return format_html('<span class="cadence-state is-{0}">{0}</span>', state)


def link(url: str | None, text: Any) -> Any:
    return format_html('<a href="{}">{}</a>', url, text) if url else text


def code(text: str | None) -> str | None:
    return text and format_html("<code>{}</code>", text)


def known_by(row: Any) -> str | None:
    """A call's or a schedule's key, or its owner and name."""
    if row.owner and row.name:
        return format_html("{} <small>{}</small>", row.owner, row.name)
    found: str | None = row.key or row.owner
    return found


def recurrence(schedule: Any) -> str:
    if schedule.cron:
        return format_html("<code>{}</code> <small>{}</small>", schedule.cron, schedule.zone)
    parts = f", in {amount(schedule.intervals, 'interval')}" if schedule.intervals else ""
    return f"every {span(schedule.every)}{parts}"
