"""Calls that the loop guard has refused lately. Each one ended a chain of work."""

from collections.abc import Iterator

from django.db.models import Count

from cadence_app.calls import loop_guard
from cadence_app.core import clock
from cadence_app.core.conf import conf
from cadence_app.health.problem import Problem
from cadence_app.models import DelayedCall, State

REPORTED_FOR = 24 * 3600 * clock.SECOND


def problems(alias: str) -> Iterator[Problem]:
    refused = DelayedCall.objects.using(alias).filter(
        region__in=conf().regions,
        state=State.REFUSED,
        finished_at__gt=clock.now() - REPORTED_FOR,
        attempt=0,
        reason__startswith=loop_guard.REASON,
    )
    for task, count in refused.values_list("task").annotate(Count("pk")):
        yield Problem(
            "loop",
            f"The loop guard refused {count} call(s) of {task} in the last 24 hours.",
            "If the work is meant to go on, arm it with unchained=True and replay the calls. "
            "Otherwise fix the loop that each call's reason shows.",
        )
