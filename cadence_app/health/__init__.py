"""What is wrong, why, and what to do about it: for `cadence status`, the admin and the checks."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from django.db.models import Count

from cadence_app.core import clock
from cadence_app.core.conf import conf
from cadence_app.dispatch import deployments, marks
from cadence_app.health import clocks, loops, regions, schedules
from cadence_app.health.backlogs import Backlog, backlogs, lag_problem
from cadence_app.health.compatibility import unrunnable
from cadence_app.health.problem import Problem, seconds
from cadence_app.models import DelayedCall, Mark, Schedule, ScheduleState, State
from cadence_app.storage import databases
from cadence_app.storage.selection import in_ranges

__all__ = ["Problem", "Status", "problems", "status", "unrunnable"]

#: `problems()` checks only this many calls against their tasks: those that are due first.
MAX_CHECKED_CALLS = 10_000


@dataclass(frozen=True, kw_only=True)
class Status:
    healthy: bool
    problems: list[Problem]
    last_sweep: datetime | None = None
    lag_seconds: float | None = None
    counts: dict[str, int] | None = None
    schedules: dict[str, int] | None = None
    skew_seconds: float | None = None
    #: The ranks that this deployment names, its own first, and the digest of its broker's address.
    regions: tuple[int, ...] | None = None
    broker: str | None = None


def problems(using: str | None = None) -> list[Problem]:
    """Return the problems that can be found without reading every call."""
    aliases = [using] if using else databases.aliases()
    found = [] if using else list(_unreadable_databases())
    for alias in aliases:
        found += [
            *_sweep_and_queue_problems(alias, backlogs(alias)),
            *unrunnable(alias, limit=MAX_CHECKED_CALLS),
        ]
    return found


def status() -> Status:
    """Return the full report on all databases. It counts every row, so it can be slow."""
    found = list(_unreadable_databases())
    sweeps, lags, skews = [], [0], []
    for alias in databases.aliases():
        late = backlogs(alias)
        found += [*_sweep_and_queue_problems(alias, late), *unrunnable(alias)]
        found += loops.problems(alias)
        lags += [backlog.lag for backlog in late]
        sweeps.append(Mark.objects.using(alias).when(marks.sweep(conf().region)))
        skews.append(clocks.own_skew(alias))
    return Status(
        healthy=not found,
        problems=found,
        last_sweep=clock.to_datetime(min(filter(None, sweeps))) if all(sweeps) else None,
        lag_seconds=max(lags) / clock.SECOND,
        counts=_count_by_state(DelayedCall, State.values),
        schedules=_count_by_state(Schedule, ScheduleState.values),
        skew_seconds=max(skews, key=abs) / clock.SECOND,
        regions=conf().regions,
        broker=deployments.address(),
    )


def _count_by_state(model: Any, states: list[str]) -> dict[str, int]:
    counts = Counter(dict.fromkeys(states, 0))
    for alias in databases.aliases():
        for rows in in_ranges(model.objects.using(alias)):
            counts.update(dict(rows.values_list("state").annotate(Count("pk"))))
    return dict(counts)


def _unreadable_databases() -> Iterator[Problem]:
    for alias, error in databases.survey().silent.items():
        yield Problem(
            "database",
            f"The database {alias!r} may hold calls, and cannot be read: {error}.",
            'Bring it back. If it holds none, list those that do in CADENCE["DATABASES"].',
        )


def _sweep_and_queue_problems(alias: str, late: list[Backlog]) -> Iterator[Problem]:
    swept = marks.swept_lately(alias, conf().region)
    if not swept:
        last = Mark.objects.using(alias).when(marks.sweep(conf().region))
        when = "yet" if last is None else f"for {seconds(clock.now() - last)}"
        when = "by a true clock" if last and last > clock.now() else when
        yield Problem(
            "no_sweep",
            f"No sweep has run {when} on the database {alias!r}, so calls are not being sent.",
            "Start Celery beat and a worker, or `manage.py cadence sweep --forever` in place of "
            "beat. Beat's first sweep takes a few seconds. After that, their logs say what they "
            "cannot reach.",
        )
    for backlog in late:
        if backlog.lag > conf().stale_after and (swept or backlog.state != State.PENDING):
            yield lag_problem(alias, backlog)
    yield from regions.problems(alias)
    yield from clocks.problems(alias)
    if swept:
        yield from schedules.problems(alias)
