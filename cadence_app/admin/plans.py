"""Which index serves each list."""

from functools import reduce
from operator import and_
from typing import Any

from django.db import connections
from django.db.models import Q

from cadence_app.admin import paging
from cadence_app.admin.paging import Plan, Rows
from cadence_app.core import clock
from cadence_app.core.conf import conf
from cadence_app.health.backlogs import POSTPONED
from cadence_app.health.regions import ranks_of
from cadence_app.models import DelayedCall, Schedule, State
from cadence_app.models.unsuccessful import UNSUCCESSFUL
from cadence_app.storage.transitions import NEVER

WAITING = (State.PENDING, State.SENT)
LIVE: tuple[str, ...] = (*WAITING, State.RUNNING)
#: A key or owner that ends so in a search is a prefix.
ANYTHING = "*"


def ranks(alias: str) -> list[int]:
    return sorted({*conf().regions, *ranks_of(DelayedCall, alias)})


def live(
    calls: Rows, state: str, rank: int, start: int = clock.EARLIEST, end: int = NEVER.value
) -> Rows:
    """Those that the sweep must look at within then."""
    within = calls.filter(region=rank, state=state, wake_at__gte=start, wake_at__lte=end)
    return within.order_by("wake_at")


def finished(calls: Rows, since: int = clock.EARLIEST) -> Rows:
    return calls.filter(finished_at__gte=since).order_by("-finished_at")


def unsuccessful(calls: Rows, state: str, regions: list[int]) -> Rows:
    calls = finished(calls).filter(state=state)
    if connections[calls.db].features.supports_partial_indexes:
        return calls
    return calls.filter(region__in=regions)  # For the sweep's index, which there has every call.


def for_calls(calls: Rows, filters: dict[str, Any], search: str) -> Plan:
    """`filters` are those in use, by their parameters. `calls` is narrowed by the search."""
    rest = {name: each.condition() for name, each in filters.items()}
    state = filters["state"].value() if "state" in filters else None
    due = filters["due"].stretch() if "due" in filters else None
    if search:
        return _searched(calls, search, _all(rest), ("-pk", "newest first"))
    if state in LIVE or (due and not state):
        regions = [int(filters["region"].value())] if "region" in filters else ranks(calls.db)
        states = [state] if state else WAITING if due and due.waiting else LIVE
        parts = [_due_within(calls, each, rank, due) for each in states for rank in regions]
        if states == LIVE:
            return Plan(
                [*parts, finished(calls)], "unfinished, then last finished", rest=_all(rest)
            )
        return Plan(parts, "soonest first", "wake_at", _all(rest, "state", "region"))
    if state in UNSUCCESSFUL:
        part = unsuccessful(calls, state, ranks(calls.db))
        return Plan([part], "last finished first", rest=_all(rest, "state"))
    if state:
        return Plan([finished(calls)], "last finished first", rest=_all(rest))
    # Ids grow with time.
    return Plan([calls.order_by("-pk")], "newest first", rest=_all(rest))


def _due_within(calls: Rows, state: str, rank: int, due: Any) -> Rows:
    if not due or state not in WAITING:
        return live(calls, state, rank)
    # A waiting call wakes no sooner than it is due, and is put off only so far.
    slack = conf().look_ahead + conf().recovery_delay + POSTPONED
    return live(calls, state, rank, due.start, max(due.end, clock.now()) + slack)


def for_schedules(schedules: Rows, filters: dict[str, Any], search: str) -> Plan:
    rest = _all({name: each.condition() for name, each in filters.items()})
    if search:
        return _searched(schedules, search, rest, ("task", "by task"))
    by_id = schedules.order_by("pk")
    if paging.count_to(Schedule.objects.using(by_id.db).order_by("pk"), paging.CAP) > paging.CAP:
        return Plan([by_id], "in no order", rest=rest)
    return Plan([by_id.order_by("task", "key", "owner", "pk")], "by task", rest=rest)


def _searched(rows: Rows, search: str, rest: Q, order: tuple[str, str]) -> Plan:
    if not search.rstrip().endswith(ANYTHING):
        return Plan([rows.order_by(order[0])], order[1], rest=rest)
    # No row has both a key and an owner.
    prefix = search.strip().removesuffix(ANYTHING)
    parts = [
        rows.filter(**{f"{column}__gte": prefix, f"{column}__startswith": prefix}).order_by(column)
        for column in ("key", "owner")
    ]
    return Plan(parts, "by key, then by owner", rest=rest)


def _all(conditions: dict[str, Q], *but: str) -> Q:
    return reduce(and_, (each for name, each in conditions.items() if name not in but), Q())
