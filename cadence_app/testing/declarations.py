"""Leaves schedules that are declared in code out of a timeline."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from celery import Task

from cadence_app.celeryapp import registry
from cadence_app.dispatch.scheduler import declared
from cadence_app.testing.matchers import Target, task_name


@contextmanager
def only(which: bool | Iterable[Target]) -> Iterator[None]:
    if which is True:
        yield
        return
    if isinstance(which, str | Task) or not isinstance(which, bool | Iterable):
        raise TypeError(f"declared is {which!r}. Give True, False or a list of tasks.")
    registry.import_tasks(registry.celery_app())
    everything = declared.declarations
    names = {task_name(each) for each in (() if isinstance(which, bool) else which)}
    kept = [each for each in everything if getattr(each.task, "name", None) in names]
    if missing := names - {each.task.name for each in kept}:
        raise ValueError(f"No @periodic or @pulse is declared on {', '.join(sorted(missing))}.")
    declared.declarations, count = kept, len(kept)
    try:
        yield
    finally:
        # A module that was first imported meanwhile will not declare its own again.
        everything += kept[count:]
        declared.declarations = everything
