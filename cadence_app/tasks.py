"""Cadence's own Celery tasks."""

from typing import Any

from celery import Task, shared_task

from cadence_app import runtime
from cadence_app.celeryapp.registry import FORWARD, OWN_TASK_OPTIONS, SWEEP
from cadence_app.dispatch import composer, deployments
from cadence_app.dispatch.sweep import sweep as sweep_now


# Ticks pile up while no worker runs. One may also be prefetched behind a slow task, so not sooner.
@shared_task(name=SWEEP, bind=True, expires=120, **OWN_TASK_OPTIONS)
def sweep(self: Task, booked: bool = False) -> None:
    sweep_now(
        unless_recent=not booked, via=deployments.sender(self.request.get(deployments.HEADER))
    )


@shared_task(name=FORWARD, bind=True, **OWN_TASK_OPTIONS)
def forward(self: Task, name: str, args: Any, kwargs: Any, options: str | None) -> None:
    """The guarded half of a remote call: hand the other service a plain message."""
    for _, error in runtime.current().publish(
        [composer.plain(self.request.id, name, args, kwargs, options)]
    ):
        raise error
