"""Calls and schedules as a failed assertion shows them."""

from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta
from typing import Any

from django.utils import timezone

from cadence_app.core import clock
from cadence_app.models import DelayedCall, Schedule

MAX_ROWS = 20
MAX_CELL_WIDTH = 100


def format_call(task: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> str:
    parts = [*map(repr, args), *(f"{name}={value!r}" for name, value in kwargs.items())]
    return f"{task}({', '.join(parts)})"


def format_time(moment: datetime) -> str:
    """Format a time in the project's zone, with its distance from the timeline's present."""
    ahead = clock.to_timedelta(clock.instant(moment) - clock.now())
    relative = f"in {ahead}" if ahead > timedelta(0) else f"{-ahead} ago" if ahead else "now"
    return f"{timezone.localtime(moment):%Y-%m-%d %H:%M:%S %Z} ({relative})"


def next_occurrence(schedule: Schedule) -> datetime | None:
    return next(schedule.occurrences(), None)


def calls(title: str, rows: Sequence[DelayedCall]) -> str:
    cells = [
        {
            "call": format_call(call.task, call.args, call.kwargs),
            "state": call.state,
            "due": format_time(call.due_at),
            **_identity(call),
            "starts": call.attempt,
            "reason": call.reason,
        }
        for call in rows[:MAX_ROWS]
    ]
    return _table(title, cells, len(rows))


def schedules(title: str, rows: Sequence[Schedule]) -> str:
    cells = [
        {
            "schedule": format_call(row.task, row.args, row.kwargs),
            "state": row.state,
            "cron": row.cron,
            "zone": row.zone,
            "every": row.every,
            "next": (moment := next_occurrence(row)) and format_time(moment),
            **_identity(row),
        }
        for row in rows[:MAX_ROWS]
    ]
    return _table(title, cells, len(rows))


def _identity(row: DelayedCall | Schedule) -> dict[str, object]:
    return {"key": row.key, "owner": row.owner, "name": row.name, "queue": row.queue}


def _table(title: str, rows: Sequence[Mapping[str, object]], total: int) -> str:
    if not rows:
        return f"{title}: none."
    columns = [name for name in rows[0] if any(row[name] for row in rows)]
    lines = [columns, *([_cell(row[name]) for name in columns] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    text = [f"  {'  '.join(map(str.ljust, line, widths, strict=False))}".rstrip() for line in lines]
    if total > len(rows):
        text.append(f"  and {total - len(rows):,} more")
    return "\n".join([f"{title}:", *text])


def _cell(value: object) -> str:
    text = str(value or "-")
    text = text if text.isprintable() else repr(text)
    return text if len(text) <= MAX_CELL_WIDTH else f"{text[: MAX_CELL_WIDTH - 1]}…"
