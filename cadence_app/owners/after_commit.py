"""Ends an owner's calls and schedules when a router keeps them in another database.

The two databases cannot commit together, so the change waits for the owner's commit. A crash in
between leaves an extra call, where the other order could lose one.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any, cast

from django.db import transaction

from cadence_app.models.querysets import CallQuerySet, ScheduleQuerySet
from cadence_app.storage import cancels, transitions
from cadence_app.storage.selection import whole_table


def cancel_after_commit(owner_alias: str, calls: CallQuerySet) -> None:
    """Cancel the calls once the owner's transaction commits, unless they are armed again first."""
    live = list(calls.filter(transitions.IS_LIVE).values_list("pk", "armings"))
    transaction.on_commit(partial(_cancel_unchanged, calls, live), owner_alias, robust=True)


def _cancel_unchanged(calls: CallQuerySet, live: Sequence[tuple[Any, int]]) -> None:
    for armings in {count for _, count in live}:
        ids = [pk for pk, count in live if count == armings]
        cancels.every(whole_table(calls).filter(pk__in=ids, armings=armings))


def unschedule_after_commit(owner_alias: str, schedules: ScheduleQuerySet) -> None:
    """End the schedules once the owner's transaction commits, unless they change first."""
    for pk, revision in schedules.values_list("pk", "revision"):
        unchanged = whole_table(schedules).filter(pk=pk, revision=revision)
        transaction.on_commit(
            cast(ScheduleQuerySet, unchanged).unschedule, owner_alias, robust=True
        )
