"""Decides what becomes of one row."""

from typing import NamedTuple

from django.conf import settings
from django_celery_beat.schedulers import SCHEDULE_SYNC_MAX_INTERVAL

from cadence_app.beat_import.actions import Action
from cadence_app.beat_import.policy import Policy, among
from cadence_app.beat_import.rows import Row
from cadence_app.beat_import.translate import due, instant, translate
from cadence_app.calls.value import Delay
from cadence_app.core import clock
from cadence_app.core.errors import InvalidCall
from cadence_app.core.recurrence import NEVER


class Verdict(NamedTuple):
    row: Row
    action: Action
    why: str
    delay: Delay | None = None


def judge(row: Row, policy: Policy, now: int, rival: Row | None = None) -> Verdict:
    """A `rival` is another imported row with the same key, under which a call is waiting."""
    if not among(row.task, policy.tasks):
        return Verdict(row, Action.LEAVE if row.enabled else Action.SKIP, "--task leaves it out.")
    if row.token:
        return Verdict(row, Action.FINISH, "An earlier import of it was interrupted.")
    if (note := row.note) and note["digest"] == row.digest:
        if row.enabled:
            return Verdict(row, Action.DISABLE, "It was imported, and then enabled again.")
        return Verdict(row, Action.SKIP, "It has been imported.")
    verdict = _judge_afresh(row, policy, now, rival)
    if row.note and verdict.action != Action.IMPORT:
        still = (
            f"If the call of its earlier import is waiting, it still runs: its key is {row.key!r}."
        )
        return verdict._replace(why=f"{verdict.why} {still}")
    return verdict


def _judge_afresh(row: Row, policy: Policy, now: int, rival: Row | None) -> Verdict:
    if why := _why_dead(row, policy, now):
        return Verdict(row, Action.SKIP, why)
    if why := _why_beat_keeps(row, policy, now):
        return Verdict(row, Action.LEAVE, why)
    if rival:
        why = f"The call of the row {rival.name!r} has its key. Copy it under another name."
        return Verdict(row, Action.LEAVE, why)
    try:
        delay = translate(row, policy)
    except InvalidCall as error:
        return Verdict(row, Action.LEAVE, str(error))
    return Verdict(row, Action.IMPORT, _describe(row, delay, now), delay)


def may_be_sent_at(row: Row) -> int:
    """The soonest that beat may send it.

    Beat takes a naive time as UTC, but loads the row only when it is near as a local time.
    """
    if row.disarmed:
        return NEVER
    loaded = instant(row.clocked_time, settings.TIME_ZONE or "UTC")
    return max(due(row, "UTC"), loaded - SCHEDULE_SYNC_MAX_INTERVAL * clock.SECOND)


def _why_dead(row: Row, policy: Policy, now: int) -> str | None:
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


def _why_beat_keeps(row: Row, policy: Policy, now: int) -> str | None:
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
