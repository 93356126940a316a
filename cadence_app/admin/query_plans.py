"""Chooses the indexes that serve each combination of filters and search."""

from functools import reduce
from operator import and_
from typing import Any

from django.db import connections
from django.db.models import Q

from cadence_app.admin import paging
from cadence_app.admin.paging import QueryPlan, Rows
from cadence_app.core import clock
from cadence_app.core.conf import conf
from cadence_app.health.backlogs import POSTPONED
from cadence_app.health.regions import ranks_of
from cadence_app.models import DelayedCall, Schedule, State
from cadence_app.models.states import WAITING_STATES
from cadence_app.models.unsuccessful import UNSUCCESSFUL
from cadence_app.storage.transitions import NO_LIMIT

UNFINISHED_STATES: tuple[str, ...] = (*WAITING_STATES, State.RUNNING)
#: A search that ends with this matches keys and owners by prefix.
WILDCARD = "*"


def region_ranks(alias: str) -> list[int]:
    return sorted({*conf().regions, *ranks_of(DelayedCall, alias)})


def unfinished(
    calls: Rows, state: str, rank: int, start: int = clock.EARLIEST, end: int = NO_LIMIT.value
) -> Rows:
    """Select one region's calls in one state whose `wake_at` is from `start` to `end`."""
    within = calls.filter(region=rank, state=state, wake_at__gte=start, wake_at__lte=end)
    return within.order_by("wake_at")


def finished(calls: Rows, since: int = clock.EARLIEST) -> Rows:
    return calls.filter(finished_at__gte=since).order_by("-finished_at")


def unsuccessful(calls: Rows, state: str, regions: list[int]) -> Rows:
    calls = finished(calls).filter(state=state)
    if connections[calls.db].features.supports_partial_indexes:
        return calls
    # Without partial indexes, the sweep's index has finished calls too. It begins with the region.
    return calls.filter(region__in=regions)


def for_calls(calls: Rows, filters: dict[str, Any], search: str) -> QueryPlan:
    """Plan a list. `filters` maps parameters to active filters; `calls` has the search applied."""
    residual = {name: each.condition() for name, each in filters.items()}
    state = filters["state"].value() if "state" in filters else None
    due = filters["due"].due_range() if "due" in filters else None
    if search:
        return _for_search(calls, search, _combined(residual), ("-pk", "newest first"))
    if state in UNFINISHED_STATES or (due and not state):
        regions = (
            [int(filters["region"].value())] if "region" in filters else region_ranks(calls.db)
        )
        states = [state] if state else WAITING_STATES if due and due.waiting else UNFINISHED_STATES
        parts = [_due_within(calls, each, rank, due) for each in states for rank in regions]
        if states == UNFINISHED_STATES:
            return QueryPlan(
                [*parts, finished(calls)],
                "unfinished, then last finished",
                residual=_combined(residual),
            )
        return QueryPlan(parts, "soonest first", "wake_at", _combined(residual, "state", "region"))
    if state in UNSUCCESSFUL:
        part = unsuccessful(calls, state, region_ranks(calls.db))
        return QueryPlan([part], "last finished first", residual=_combined(residual, "state"))
    if state:
        return QueryPlan([finished(calls)], "last finished first", residual=_combined(residual))
    # Ids grow with time, so the primary key gives the newest first.
    return QueryPlan([calls.order_by("-pk")], "newest first", residual=_combined(residual))


def _due_within(calls: Rows, state: str, rank: int, due: Any) -> Rows:
    if not due or state not in WAITING_STATES:
        return unfinished(calls, state, rank)
    # A waiting call wakes no sooner than it is due, and is put off only so far.
    slack = conf().look_ahead + conf().recovery_delay + POSTPONED
    return unfinished(calls, state, rank, due.start, max(due.end, clock.now()) + slack)


def for_schedules(schedules: Rows, filters: dict[str, Any], search: str) -> QueryPlan:
    residual = _combined({name: each.condition() for name, each in filters.items()})
    if search:
        return _for_search(schedules, search, residual, ("task", "by task"))
    by_id = schedules.order_by("pk")
    if paging.count_up_to(Schedule.objects.using(by_id.db).order_by("pk"), paging.CAP) > paging.CAP:
        return QueryPlan([by_id], "in no order", residual=residual)
    return QueryPlan([by_id.order_by("task", "key", "owner", "pk")], "by task", residual=residual)


def _for_search(rows: Rows, search: str, residual: Q, order: tuple[str, str]) -> QueryPlan:
    if not search.rstrip().endswith(WILDCARD):
        return QueryPlan([rows.order_by(order[0])], order[1], residual=residual)
    # No row has both a key and an owner, so the two parts cannot overlap.
    prefix = search.strip().removesuffix(WILDCARD)
    parts = [
        rows.filter(**{f"{column}__gte": prefix, f"{column}__startswith": prefix}).order_by(column)
        for column in ("key", "owner")
    ]
    return QueryPlan(parts, "by key, then by owner", residual=residual)


def _combined(conditions: dict[str, Q], *excluded: str) -> Q:
    return reduce(and_, (each for name, each in conditions.items() if name not in excluded), Q())
