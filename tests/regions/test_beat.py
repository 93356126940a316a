"""Regions that share a scheduler's table."""

from collections import Counter
from contextlib import contextmanager

import pytest
from django.utils.module_loading import import_string
lazy from django_celery_beat.models import PeriodicTask

from cadence_app.celeryapp.registry import SWEEP
from cadence_app.dispatch import beat, deployments
from project.celery import app
from tests.support import SECOND


@contextmanager
def started(region, scheduler_class):
    """A beat's scheduler, and the options of each tick that it sends."""
    with region:
        scheduler = scheduler_class(app=app)
        beat.install_in(scheduler)
        address = deployments.address()
    ticks = []
    scheduler.producer = None
    scheduler.apply_entry = lambda entry, producer: ticks.append((entry.name, entry.options))
    try:
        yield scheduler, ticks, address
    finally:
        if finalize := getattr(scheduler, "_finalize", None):
            finalize.cancel()


@pytest.mark.parametrize(
    ("path", "stored"),
    [
        ("celery.beat.Scheduler", False),
        pytest.param(
            "django_celery_beat.schedulers.DatabaseScheduler", True, marks=pytest.mark.beat
        ),
    ],
)
def test_each_beat_ticks_at_its_own_pace_to_its_own_queue(world, path, stored):
    scheduler_class = import_string(path)
    east = world.deploy(0, DISCRETENESS=2 * SECOND, QUEUE="east")
    west = world.deploy(1, DISCRETENESS=10 * SECOND, QUEUE="west")
    with started(east, scheduler_class) as fast, started(west, scheduler_class) as slow:
        for _ in range(41):
            for scheduler, *_ in (fast, slow):
                while not scheduler.tick():
                    pass
                scheduler.sync()
            world.timeline.jump(SECOND)
            if stored:  # Any edit makes every beat read the table again.
                PeriodicTask.objects.get(name=SWEEP).save()

    for (_, ticks, address), queue, count in ((fast, "east", 20), (slow, "west", 4)):
        sent = [
            (how["queue"], how["headers"][deployments.HEADER])
            for name, how in ticks
            if name == SWEEP
        ]
        assert Counter(sent) == {(queue, address): count}
    if stored:
        assert PeriodicTask.objects.filter(task=SWEEP).count() == 1
