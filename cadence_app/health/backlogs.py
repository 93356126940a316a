"""Calls that are due and have not started, queue by queue."""

from itertools import groupby, product
from operator import itemgetter
from typing import Any, NamedTuple

from django.db.models import BigIntegerField, Count, Min, Q
from django.db.models.functions import Greatest

from cadence_app.core import clock
from cadence_app.core.conf import conf
from cadence_app.dispatch.recovery import LONGEST_BOUNCE
from cadence_app.health.problem import Problem, seconds
from cadence_app.models import DelayedCall, State
from cadence_app.models.states import WAITING_STATES
from cadence_app.storage import shelves
from cadence_app.storage.querysets import unblocked

#: A due call's `wake_at` is at most this far ahead, as after a worker lacked its task.
POSTPONED = LONGEST_BOUNCE + clock.SECOND
#: Unless asked to be exact, one query looks at this many calls.
SAMPLE = 20_000


class Backlog(NamedTuple):
    state: str
    queue: str
    calls: int
    #: How long the oldest call has waited, in microseconds.
    lag: int
    #: True if there may be more calls than were counted.
    capped: bool = False


def backlogs(alias: str, *, exact: bool = False) -> list[Backlog]:
    now, settings = clock.now(), conf()
    due: Any = unblocked(DelayedCall.objects.using(alias).filter(due_at__lte=now))
    until = now + settings.look_ahead + settings.recovery_delay + POSTPONED
    waking = due.filter(wake_at__lte=until)
    # A call armed for a time already past has been waiting only since it was armed.
    since = Greatest("due_at", "armed_at", output_field=BigIntegerField())
    if exact:
        rows = waking.filter(region__in=settings.regions, state__in=WAITING_STATES)
        counted = rows.values_list("state", "queue").annotate(Count("pk"), since=Min(since))
        return [Backlog(state, queue, n, max(0, now - first)) for state, queue, n, first in counted]
    parts = [
        waking.filter(region=region, state=state).order_by("wake_at")
        for region, state in product(settings.regions, (State.PENDING, State.SENT))
    ]
    # Each queue has a sample of its own, or one backlog would hide all the others.
    parts += [
        shelves.of_queue(due, shelf)
        for shelf in shelves.first_of_each_queue(alias)
        if shelf.region in settings.regions
    ]
    found: dict[tuple[str, str], Backlog] = {}
    for part in parts:
        sample = list(part.values_list("state", "queue", since)[:SAMPLE])
        for key, group in groupby(sorted(sample), key=itemgetter(0, 1)):
            times = [first for _, _, first in group]
            old = found.get(key, Backlog(key[0], key[1], 0, 0))
            found[key] = old._replace(
                calls=old.calls + len(times),
                lag=max(old.lag, now - times[0]),
                capped=old.capped or len(sample) == SAMPLE,
            )
    return list(found.values())


def lag_problem(alias: str, backlog: Backlog) -> Problem:
    """Explain a late backlog: its calls are not sent, or their queue is slow or has no worker."""
    queue = backlog.queue
    late = seconds(backlog.lag)
    count = f"{backlog.calls}{' or more' * backlog.capped}"
    waiting = f"{count} call(s) for the queue {queue!r}, the oldest {late} late,"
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
        f"{waiting} were {backlog.state}, and none has started lately.",
        f"Start a worker with `-Q {queue}`, or add workers if it is busy with other tasks.",
    )
