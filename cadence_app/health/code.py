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


def unrunnable(alias: str, soonest: int | None = None) -> Iterator[Problem]:
    """Of all, or of each rank's `soonest`.

    Only of the ranks that this deployment sweeps: another region may have other code.
    """
    calls = DelayedCall.objects.using(alias).waiting()
    kinds = _kinds(calls.filter(state=State.PENDING) if soonest else calls, soonest)
    yield from _misfits(kinds, "waiting call(s)", "cancel the calls")
    # The code itself speaks for those that it declares.
    kinds = _kinds(Schedule.objects.using(alias).in_force().filter(declared_at=None), soonest)
    yield from _misfits(kinds, "schedule(s)", "replace or end the schedules")


def _kinds(rows: QuerySet[Any], soonest: int | None) -> Counter[tuple[str, str]]:
    rows = rows.filter(remote=False).values_list("task", "shape")
    if not soonest:
        counted = rows.filter(region__in=conf().regions).annotate(Count("pk"))
        return Counter({(name, shape): count for name, shape, count in counted})
    rows = rows.filter(wake_at__lte=clock.LATEST).order_by("wake_at")
    return Counter(kind for rank in conf().regions for kind in rows.filter(region=rank)[:soonest])


def _misfits(kinds: Counter[tuple[str, str]], what: str, end_them: str) -> Iterator[Problem]:
    vanished: Counter[str] = Counter()
    for (name, shape), count in kinds.items():
        task = registry.find(registry.current_name(name))
        if task is None:
            vanished[name] += count
        elif misfit := registry.misfit(task, shape):
            yield Problem(
                "bad_arguments",
                f"{count} {what} of {name} no longer fit it: {misfit}.",
                f"Keep accepting the old arguments, or {end_them}.",
            )
    for name, count in vanished.items():
        yield Problem(
            "vanished_task",
            f"{count} {what} are for {name}, which this process does not have.",
            "If the task is new, restart this process. "
            f'If it was renamed, add "{name}": "its.new.name" to CADENCE["RENAMED"]. '
            f"Otherwise restore it, or {end_them}.",
        )
