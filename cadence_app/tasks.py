"""Cadence's own Celery tasks."""

from typing import Any

from celery import Task, shared_task

from cadence_app import runtime
from cadence_app.celeryapp.registry import (
    CALL_HOOKS,
    DRAIN,
    FORWARD,
    OWN_TASK_OPTIONS,
    REPORT,
    SWEEP,
)
from cadence_app.dispatch import celery_ends, composer, deployments
from cadence_app.dispatch.drains import Drain
from cadence_app.dispatch.sweep import sweep as sweep_now
lazy from cadence_app.worker import drain as draining
lazy from cadence_app.worker import drain_requests, end_hooks


# A tick expires because ticks pile up while no worker runs. It has two minutes, as it may be
# prefetched behind a slow task.
@shared_task(name=SWEEP, bind=True, expires=120, **OWN_TASK_OPTIONS)
def sweep(self: Task, booked: bool = False, sequel: str | None = None, passes: int = 0) -> None:
    if booked and drain_requests.notes_in(self.request).was_sent_on:
        return
    via = deployments.sender(self.request.get(deployments.HEADER))
    sweep_now(unless_recent=not booked, via=via, in_parts=True, sequel=sequel)


@shared_task(name=FORWARD, bind=True, **OWN_TASK_OPTIONS)
def forward(self: Task, name: str, args: Any, kwargs: Any, options: str | None) -> None:
    """Send a remote call's plain message to the other service, once the guard has admitted it."""
    for _, error in runtime.current().publish(
        [composer.plain(self.request.id, name, args, kwargs, options)]
    ):
        raise error


@shared_task(name=REPORT, **OWN_TASK_OPTIONS)
def report(alias: str, until: int) -> None:
    with runtime.current().allowing_for_skew(alias):
        celery_ends.report(alias, until)


@shared_task(name=CALL_HOOKS, **OWN_TASK_OPTIONS)
def call_hooks(alias: str, call_id: str, version: int) -> None:
    end_hooks.call(alias, call_id, version)


# It has the project's default time limits, so that they bound the calls of its slice.
@shared_task(name=DRAIN, bind=True, ignore_result=True, rate_limit=0)
def drain(self: Task, *args: Any) -> None:
    draining.take(Drain(*args), self)
