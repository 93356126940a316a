"""Changes when a stored schedule runs, and leaves what it calls as it is."""

from typing import Any

from django.db import connections

from cadence_app.core import clock, validation
from cadence_app.core.errors import InvalidCall
from cadence_app.core.readonly import require_writable
from cadence_app.models import Schedule
from cadence_app.schedules.terms import ValidatedOptions, check
from cadence_app.storage import on_commit, schedule_rows
from cadence_app.storage.backends import get_backend
from cadence_app.storage.schedule_rows import ScheduleRow


def revision_token(schedule: Schedule) -> str:
    """Return a text that changes whenever the schedule gets new values.

    It also changes if the schedule is pruned and stored afresh.
    """
    return f"{schedule.created_at.isoformat()}/{schedule.revision}"


def edit(schedule: Schedule, seen: str, *, missed: str, overlap: str, **terms: Any) -> bool:
    """Give a schedule a new timing, policies, `overdue` and `expires`, as `schedule()` would.

    `seen` is the `revision_token` that the change was based on. Return False if the values are
    already in force. Raise `InvalidCall` if they are wrong, or if the schedule cannot be edited or
    has changed since.
    """
    require_writable("edit a schedule")
    checked, alias = check(missed, overlap, **terms), str(schedule._state.db)
    connection = connections[alias]

    def write() -> list[ScheduleRow]:
        old = _editable(alias, schedule_rows.lock(connection, [schedule.pk.hex]), seen)
        new = _revised(old, checked)
        return (
            []
            if schedule_rows.is_unchanged(old, new)
            else [schedule_rows.put(connection, old, new)]
        )

    rows = get_backend(connection).atomically(connection, write)
    on_commit.arm_schedules(alias, rows)
    return bool(rows)


def preview(schedule: Schedule, *, missed: str, overlap: str, **terms: Any) -> Schedule:
    """Return the schedule as `edit` would leave it, without storing anything."""
    alias = str(schedule._state.db)
    old = _editable(
        alias, schedule_rows.read(connections[alias], [schedule.pk.hex]), revision_token(schedule)
    )
    new = _revised(old, check(missed, overlap, **terms))
    if schedule_rows.timing(new) != schedule_rows.timing(old):
        new = new._replace(anchor=clock.now())
    return schedule_rows.to_model(alias, new)


def why_not_editable(schedule: Schedule) -> str | None:
    """Return why the schedule cannot be edited, or None if it can."""
    if schedule.declared:
        return "This schedule is declared in code. Change it there."
    if schedule.state == schedule_rows.ENDED:
        return "This schedule has ended. Only schedule() can start it again."
    return None


def _editable(alias: str, rows: list[ScheduleRow], seen: str) -> ScheduleRow:
    if not rows:
        raise InvalidCall("This schedule no longer exists.")
    current = schedule_rows.to_model(alias, rows[0])
    if why := why_not_editable(current):
        raise InvalidCall(why)
    if revision_token(current) != seen:
        raise InvalidCall("This schedule was changed meanwhile. Open it again to see how.")
    return rows[0]


def _revised(old: ScheduleRow, terms: ValidatedOptions) -> ScheduleRow:
    return old._replace(
        **terms.timing._asdict(),
        missed=terms.missed,
        overlap=terms.overlap,
        overdue=validation.overdue(terms.call_template.overdue),
        overdue_given=terms.overdue_given,
        expires_at=validation.expiry(terms.call_template.expires),
        last_id=None,
    )
