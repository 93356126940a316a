"""Calls that are due and have not started, queue by queue."""

from typing import Any, NamedTuple

from django.db.models import Count, Min, Q
from django.db.models.functions import Greatest

from cadence_app.core import clock
from cadence_app.core.conf import conf
from cadence_app.dispatch.recovery import LONGEST_BOUNCE
from cadence_app.health.problem import Problem, seconds
from cadence_app.models import DelayedCall, State
from cadence_app.storage.querysets import unblocked

#: A due call's `wake_at` is at most this far ahead, as after a worker lacked its task.
POSTPONED = LONGEST_BOUNCE + clock.SECOND


class Backlog(NamedTuple):
    state: str
    queue: str
    calls: int
    #: How long the oldest call has waited, in microseconds.
    lag: int


def backlogs(alias: str) -> list[Backlog]:
    now = clock.now()
    due = DelayedCall.objects.using(alias).filter(
        region__in=conf().regions,
        state__in=(State.PENDING, State.SENT),
        wake_at__lte=now + conf().look_ahead + conf().recovery_delay + POSTPONED,
        due_at__lte=now,
    )
    # A call armed for a time already past has been waiting only since it was armed.
    rows: Any = (
        unblocked(due)
        .values_list("state", "queue")
        .annotate(calls=Count("pk"), since=Min(Greatest("due_at", "armed_at")))
    )
    return [
        Backlog(state, queue, calls, max(0, now - clock.instant(since)))
        for state, queue, calls, since in rows
    ]


def lag_problem(alias: str, backlog: Backlog) -> Problem:
    """Explain a late backlog: its calls are not sent, or their queue is slow or has no worker."""
    queue = backlog.queue
    late = seconds(backlog.lag)
    waiting = f"{backlog.calls} call(s) for the queue {queue!r}, the oldest {late} late,"
    if backlog.state == State.PENDING:
        return Problem(
            "lag",
            f"{waiting} are not being sent, or keep coming back.",
            "The sweep's and the workers' logs say why: the broker is down or refuses them, "
            "or no worker has their task.",
        )
    calls = DelayedCall.objects.using(alias).filter(queue=queue, region__in=conf().regions)
    running = Q(state=State.RUNNING, wake_at__lte=clock.LATEST)
    ran = Q(finished_at__gte=clock.now() - conf().stale_after, attempt__gt=0)
    if calls.filter(running).exists() or calls.filter(ran).exists():
        return Problem("lag", f"{waiting} are waiting their turn.", "Add workers to that queue.")
    return Problem(
        "undrained_queue",
        f"{waiting} were sent, and none has started lately.",
        f"Start a worker with `-Q {queue}`, or add workers if it is busy with other tasks.",
    )
