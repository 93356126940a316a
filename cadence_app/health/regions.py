"""Ranks that several deployments sweep, and ranks that none does."""

from collections.abc import Iterator
from itertools import groupby
from typing import Any

from django.db import connections

from cadence_app.core import clock
from cadence_app.core.conf import conf
from cadence_app.dispatch import deployments
from cadence_app.dispatch.deployments import Sweeper
from cadence_app.health.problem import Problem, seconds
from cadence_app.models import DelayedCall, Schedule, State
from cadence_app.models.states import WAITING_STATES


def problems(alias: str) -> Iterator[Problem]:
    sweepers = deployments.sweepers(alias)
    for rank, group in groupby(sorted(sweepers), key=lambda sweeper: sweeper.rank):
        if len(overlapping := list(group)) > 1:
            yield _overlap(alias, rank, overlapping)
    # If this deployment's own rank is not swept, that is reported as `no_sweep`.
    covered = {conf().region, *(sweeper.rank for sweeper in sweepers)}
    now = clock.now()
    for rank in sorted({*ranks_of(DelayedCall, alias), *ranks_of(Schedule, alias)}):
        if rank not in covered:
            since = _oldest_wake_at(alias, rank, now)
            if since is not None:
                yield _unswept(alias, rank, now - since)


def ranks_of(model: Any, alias: str) -> Iterator[int]:
    """Yield the ranks that have live rows, with one index lookup for each and no scan."""
    rows = model.objects.using(alias)
    if connections[alias].features.supports_partial_indexes:
        # This filter lets the database use the partial index. Where the index holds every row,
        # the same filter would make it read through the finished calls.
        rows = rows.filter(wake_at__lte=clock.LATEST)
    ranks, rank = rows.order_by("region").values_list("region", flat=True), -1
    while following := ranks.filter(region__gt=rank)[:1]:
        yield (rank := following[0])


def _oldest_wake_at(alias: str, rank: int, until: int) -> int | None:
    due = DelayedCall.objects.using(alias).filter(region=rank, wake_at__lte=until)
    wake_times = due.order_by("wake_at").values_list("wake_at", flat=True)
    live = (*WAITING_STATES, State.RUNNING)
    firsts = [*wake_times.filter(state=state)[:1] for state in live]
    # Declared schedules are left out: once their region is retired, nobody could end them.
    stored = Schedule.objects.using(alias).filter(region=rank, wake_at__lte=until, declared_at=None)
    firsts += stored.order_by("wake_at").values_list("wake_at", flat=True)[:1]
    return min(map(clock.instant, firsts), default=None)


def _overlap(alias: str, rank: int, sweepers: list[Sweeper]) -> Problem:
    if len({sweeper.home for sweeper in sweepers}) < len(sweepers):
        fix = (
            'Give each deployment its own CADENCE["REGION"]. If these are one deployment, give '
            "all its beats and sweep commands the same broker address."
        )
    else:
        fix = (
            f'Leave {rank} in CADENCE["REGIONS"] of only one, and restart the other\'s beat and '
            "workers. If a region is lost, stop what is left of it."
        )
    return Problem(
        "region_overlap",
        f"Rank {rank} on the database {alias!r} is swept by {len(sweepers)} deployments: "
        f"{' and '.join(map(_describe, sweepers))}. No call runs twice, but any of them may "
        "run it.",
        fix,
    )


def _describe(sweeper: Sweeper) -> str:
    here = (sweeper.home, sweeper.address) == (conf().region, deployments.address())
    return f"region {sweeper.home} with broker {sweeper.address}{' (this one)' if here else ''}"


def _unswept(alias: str, rank: int, waited: int) -> Problem:
    if rank in conf().regions:
        fix = f'Restart this deployment\'s beat and workers with {rank} in CADENCE["REGIONS"].'
    else:
        fix = (
            f"Bring region {rank} back, or take it over: set "
            f'CADENCE["REGIONS"] = {[*conf().regions, rank]} and restart beat and the workers.'
        )
    return Problem(
        "unswept_region",
        f"No deployment sweeps rank {rank} on the database {alias!r}, and it has calls or "
        f"schedules that are due, the oldest for {seconds(waited)} or more.",
        fix,
    )
