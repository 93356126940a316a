"""Moves rows a batch at a time, so that no call is live in both places, nor in neither."""

from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from typing import Any

from cadence_app.beat_import import apart, rows
from cadence_app.beat_import.actions import Action
from cadence_app.beat_import.judge import Verdict, judge, may_be_sent_at
from cadence_app.beat_import.policy import Policy
from cadence_app.beat_import.rows import Row
from cadence_app.calls.bulk import delay_many
from cadence_app.core import clock
from cadence_app.models import DelayedCall
from cadence_app.storage.databases import alias_for


class TooSlow(Exception):
    """The batch took so long that beat may send one of its rows before it learns of the commit."""


def preview(policy: Policy) -> Iterator[list[Verdict]]:
    return (_judged(page, policy) for page in rows.pages())


def move(policy: Policy) -> Iterator[list[Verdict]]:
    """Each batch is committed by the time it is given."""
    for page in rows.pages():
        if any(row.enabled or row.token for row in page):
            yield _move(page, policy)
        else:
            yield _judged(page, policy)


def _judged(page: list[Row], policy: Policy) -> list[Verdict]:
    now, rivals = clock.now(), _rivals(page)
    return [judge(row, policy, now, rivals.get(row.pk)) for row in page]


def _rivals(page: list[Row]) -> dict[Any, Row]:
    """A renamed row keeps its key, and another may be given its old name."""
    unsure = [row for row in page if row.enabled and (not row.note or row.key != row.natural_key)]
    calls = DelayedCall.objects.using(alias_for(None)).waiting()
    keys = calls.filter(key__in=[row.key for row in unsure]).values_list("key", flat=True)
    holders = rows.noted_under(list(map(str, keys)))
    return {
        row.pk: other
        for other in holders
        for row in unsure
        if other.pk != row.pk and other.key == row.key
    }


def _move(page: list[Row], policy: Policy) -> list[Verdict]:
    pks = [row.pk for row in page]
    handover = None if alias_for(None) == rows.alias() else apart.Handover(pks, policy)
    verdicts = None
    while verdicts is None:
        with suppress(TooSlow):  # The next try leaves that row to beat.
            verdicts = rows.with_locked(pks, partial(_take, policy, handover))
    owed = [each.row.pk for each in verdicts if each.action == Action.FINISH]
    if handover:
        owed += [each.row.pk for each in verdicts if each.action == Action.IMPORT]
    stuck = apart.finish(owed, policy) if owed else {}
    if handover and not stuck:
        handover.call_off()
    return [
        each._replace(action=Action.LEAVE, why=why) if (why := stuck.get(each.row.name)) else each
        for each in verdicts
    ]


def _take(policy: Policy, handover: apart.Handover | None, locked: list[Row]) -> list[Verdict]:
    verdicts = _judged(locked, policy)
    taken = [each.row for each in verdicts if each.action == Action.IMPORT]
    rows.retire([each.row for each in verdicts if each.action == Action.DISABLE])
    if not taken:
        return verdicts
    if handover:
        handover.begin(taken)
    else:
        rows.retire(taken)
        delay_many(each.delay for each in verdicts if each.delay)
    soonest = min(map(may_be_sent_at, taken))
    if policy.margin is not None and soonest <= clock.now() + policy.margin // 2:
        raise TooSlow
    return verdicts
