"""Moves rows a batch at a time, so that no call is live in both places, nor in neither."""

from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from typing import Any

from cadence_app.beat_import import cross_database, rows
from cadence_app.beat_import.actions import Action
from cadence_app.beat_import.classify import Decision, classify, may_be_sent_at
from cadence_app.beat_import.policy import Policy
from cadence_app.beat_import.rows import Row
from cadence_app.calls.bulk import delay_many
from cadence_app.core import clock
from cadence_app.models import DelayedCall
from cadence_app.storage.databases import alias_for


class MarginExceeded(Exception):
    """The batch took so long that beat may send one of its rows before it learns of the commit."""


def preview(policy: Policy) -> Iterator[list[Decision]]:
    return (_classify_page(page, policy) for page in rows.pages())


def move(policy: Policy) -> Iterator[list[Decision]]:
    """Import the rows, and yield each batch's decisions once the batch is committed."""
    for page in rows.pages():
        if any(row.enabled or row.token for row in page):
            yield _move(page, policy)
        else:
            yield _classify_page(page, policy)


def _classify_page(page: list[Row], policy: Policy) -> list[Decision]:
    now, holder_of = clock.now(), _key_holders(page)
    return [classify(row, policy, now, holder_of.get(row.pk)) for row in page]


def _key_holders(page: list[Row]) -> dict[Any, Row]:
    """Map each row's id to another row whose waiting call has its key, if there is one.

    That happens when an imported row is renamed, which keeps its key, and another takes its name.
    """
    candidates = [
        row for row in page if row.enabled and (not row.note or row.key != row.key_from_name)
    ]
    calls = DelayedCall.objects.using(alias_for(None)).waiting()
    keys = calls.filter(key__in=[row.key for row in candidates]).values_list("key", flat=True)
    holders = rows.imported_with_keys(list(map(str, keys)))
    return {
        row.pk: other
        for other in holders
        for row in candidates
        if other.pk != row.pk and other.key == row.key
    }


def _move(page: list[Row], policy: Policy) -> list[Decision]:
    pks = [row.pk for row in page]
    cross_import = (
        None if alias_for(None) == rows.alias() else cross_database.CrossDatabaseImport(pks, policy)
    )
    decisions = None
    while decisions is None:
        with suppress(MarginExceeded):  # The next try leaves that row to beat.
            decisions = rows.with_locked(pks, partial(_move_locked, policy, cross_import))
    unfinished = [each.row.pk for each in decisions if each.action == Action.FINISH]
    if cross_import:
        unfinished += [each.row.pk for each in decisions if each.action == Action.IMPORT]
    failures = cross_database.finish(unfinished, policy) if unfinished else {}
    if cross_import and not failures:
        cross_import.cancel_recovery()
    return [
        each._replace(action=Action.LEAVE, reason=reason)
        if (reason := failures.get(each.row.name))
        else each
        for each in decisions
    ]


def _move_locked(
    policy: Policy, cross_import: cross_database.CrossDatabaseImport | None, locked: list[Row]
) -> list[Decision]:
    decisions = _classify_page(locked, policy)
    taken = [each.row for each in decisions if each.action == Action.IMPORT]
    rows.disable([each.row for each in decisions if each.action == Action.DISABLE])
    if not taken:
        return decisions
    if cross_import:
        cross_import.begin(taken)
    else:
        rows.disable(taken)
        delay_many(each.delay for each in decisions if each.delay)
    soonest = min(map(may_be_sent_at, taken))
    if policy.margin is not None and soonest <= clock.now() + policy.margin // 2:
        raise MarginExceeded
    return decisions
