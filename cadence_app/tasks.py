"""Cadence's own Celery tasks."""

from typing import Any

from celery import Task, shared_task

from cadence_app.brokers import pool
from cadence_app.celeryapp.registry import FORWARD, SWEEP
from cadence_app.dispatch import composer, deployments
from cadence_app.dispatch.sweep import sweep as sweep_now

# The project's default limits are for its own tasks. A sweep of a large backlog takes minutes.
OWN = {"ignore_result": True, "time_limit": 3700, "soft_time_limit": 3600, "rate_limit": 0}


# Ticks pile up while no worker runs. One may also be prefetched behind a slow task, so not sooner.
@shared_task(name=SWEEP, bind=True, expires=120, **OWN)
def sweep(self: Task, booked: bool = False) -> None:
    sweep_now(
        unless_recent=not booked, via=deployments.sender(self.request.get(deployments.HEADER))
    )


@shared_task(name=FORWARD, bind=True, **OWN)
def forward(self: Task, name: str, args: Any, kwargs: Any, options: str | None) -> None:
    """The guarded half of a remote call: hand the other service a plain message."""
    for _, error in pool.publish([composer.plain(self.request.id, name, args, kwargs, options)]):
        raise error
