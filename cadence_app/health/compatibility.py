"""Waiting calls, and schedules, that this release's code could not run."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

from django.db.models import Count, QuerySet

from cadence_app.celeryapp import registry
from cadence_app.core import clock
from cadence_app.core.conf import conf
from cadence_app.health.problem import Problem
from cadence_app.models import DelayedCall, Schedule, State
from cadence_app.storage.selection import in_ranges


def unrunnable(alias: str, limit: int | None = None) -> Iterator[Problem]:
    """Yield a problem for each task that is gone, or that no longer takes the stored arguments.

    With a `limit`, only that many rows of each rank are checked: those that are due first. Ranks
    that this deployment does not sweep are left out, as another region may have other code.
    """
    calls = DelayedCall.objects.using(alias).waiting()
    signatures = _count_signatures(calls.filter(state=State.PENDING) if limit else calls, limit)
    yield from _mismatches(signatures, "waiting call(s)", "cancel the calls")
    # Declared schedules are left out, because a system check compares those with their tasks.
    signatures = _count_signatures(
        Schedule.objects.using(alias).in_force().filter(declared_at=None), limit
    )
    yield from _mismatches(signatures, "schedule(s)", "replace or end the schedules")


def _count_signatures(rows: QuerySet[Any], limit: int | None) -> Counter[tuple[str, str]]:
    """Count the rows by task name and by the shape of their arguments."""
    rows = rows.filter(remote=False).values_list("task", "shape")
    if not limit:
        counts: Counter[tuple[str, str]] = Counter()
        for some in in_ranges(rows.filter(region__in=conf().regions)):
            counts.update({(name, shape): n for name, shape, n in some.annotate(Count("pk"))})
        return counts
    rows = rows.filter(wake_at__lte=clock.LATEST).order_by("wake_at")
    return Counter(*rows.filter(region=rank)[:limit] for rank in conf().regions)


def _mismatches(signatures: Counter[tuple[str, str]], noun: str, remedy: str) -> Iterator[Problem]:
    vanished: Counter[str] = Counter()
    for (name, shape), count in signatures.items():
        task = registry.find(registry.current_name(name))
        if task is None:
            vanished[name] += count
        elif binding_error := registry.binding_error(task, shape):
            yield Problem(
                "bad_arguments",
                f"{count} {noun} of {name} no longer fit it: {binding_error}.",
                f"Keep accepting the old arguments, or {remedy}.",
            )
    for name, count in vanished.items():
        yield Problem(
            "vanished_task",
            f"{count} {noun} are for {name}, which this process does not have.",
            "If the task is new, restart this process. "
            f'If it was renamed, add "{name}": "its.new.name" to CADENCE["RENAMED"]. '
            f"Otherwise restore it, or {remedy}.",
        )
