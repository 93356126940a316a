"""Decides what an import does with one row, and words the reason."""

from typing import NamedTuple

from django.conf import settings
from django_celery_beat.schedulers import SCHEDULE_SYNC_MAX_INTERVAL

from cadence_app.beat_import.actions import Action
from cadence_app.beat_import.policy import Policy, matches_any
from cadence_app.beat_import.rows import Row
from cadence_app.beat_import.translate import due, instant, translate
from cadence_app.calls.value import Delay
from cadence_app.core import clock
from cadence_app.core.errors import InvalidCall
from cadence_app.core.recurrence import NEVER


class Decision(NamedTuple):
    row: Row
    action: Action
    reason: str
    delay: Delay | None = None


def classify(row: Row, policy: Policy, now: int, key_holder: Row | None = None) -> Decision:
    """Choose the row's action. `key_holder` is another row whose waiting call has the same key."""
    if not matches_any(row.task, policy.tasks):
        return Decision(row, Action.LEAVE if row.enabled else Action.SKIP, "--task leaves it out.")
    if row.token:
        return Decision(row, Action.FINISH, "An earlier import of it was interrupted.")
    if (note := row.note) and note["digest"] == row.digest:
        if row.enabled:
            return Decision(row, Action.DISABLE, "It was imported, and then enabled again.")
        return Decision(row, Action.SKIP, "It has been imported.")
    decision = _classify_unimported(row, policy, now, key_holder)
    if row.note and decision.action != Action.IMPORT:
        still = (
            f"If the call of its earlier import is waiting, it still runs: its key is {row.key!r}."
        )
        return decision._replace(reason=f"{decision.reason} {still}")
    return decision


def _classify_unimported(row: Row, policy: Policy, now: int, key_holder: Row | None) -> Decision:
    if reason := _skip_reason(row, policy, now):
        return Decision(row, Action.SKIP, reason)
    if reason := _leave_reason(row, policy, now):
        return Decision(row, Action.LEAVE, reason)
    if key_holder:
        reason = f"The call of the row {key_holder.name!r} has its key. Copy it under another name."
        return Decision(row, Action.LEAVE, reason)
    try:
        delay = translate(row, policy)
    except InvalidCall as error:
        return Decision(row, Action.LEAVE, str(error))
    return Decision(row, Action.IMPORT, _describe(row, delay, now), delay)


def may_be_sent_at(row: Row) -> int:
    """Return the soonest time at which beat may send the row.

    Beat takes a naive time as UTC, but loads the row only when it is near as a local time.
    """
    if row.disarmed:
        return NEVER
    loaded = instant(row.clocked_time, settings.TIME_ZONE or "UTC")
    return max(due(row, "UTC"), loaded - SCHEDULE_SYNC_MAX_INTERVAL * clock.SECOND)


def _skip_reason(row: Row, policy: Policy, now: int) -> str | None:
    if not row.enabled:
        if row.note:
            return (
                "It was changed after its import, and is disabled. To import the change, enable it."
            )
        return "It is disabled, as it also is once it has run."
    if row.one_off and row.total_run_count and not row.note:
        return "It has run."
    if row.expires and instant(row.expires, policy.zone) <= max(now, due(row, policy.zone)):
        return "It expires before it could run."
    return None


def _leave_reason(row: Row, policy: Policy, now: int) -> str | None:
    if row.interval_id or row.crontab_id or row.solar_id:
        return "It also has a recurring schedule, which is the one that beat follows."
    if not row.one_off:
        return "It is not one-off, so beat sends it again and again. If it should be, set one_off."
    if policy.margin is not None and (sent_at := may_be_sent_at(row)) <= now + policy.margin:
        if sent_at <= now:
            return "It is due, and beat may have sent it. Let beat finish, or see --beat-stopped."
        return "It is due so soon that beat may send it. Let beat do so, or see --beat-stopped."
    return None


def _describe(row: Row, delay: Delay, now: int) -> str:
    assert delay.at
    words = [f"Due {delay.at.isoformat(' ', 'seconds')}."]
    if delay.overdue is not None and clock.instant(delay.at) + clock.span(delay.overdue) < now:
        words.append("It is later than overdue allows, so the call is dropped.")
    if row.note:
        words.append("It was changed after its import, so it replaces that call if it is waiting.")
    aware = getattr(settings, "DJANGO_CELERY_BEAT_TZ_AWARE", True)
    if (row.start_time or row.expires) and bool(aware) != settings.USE_TZ:
        words.append("Beat could not send it: DJANGO_CELERY_BEAT_TZ_AWARE differs from USE_TZ.")
    return " ".join(words)
