"""What this process knows about a task: whether it exists, and which arguments it takes."""

import inspect
import json
from annotationlib import Format
from difflib import get_close_matches
from functools import cache, lru_cache
from typing import Any, NamedTuple

from celery import Celery, Task, _state, signals
from celery.fixups.django import DjangoFixup

from cadence_app.core.conf import conf

SWEEP = "cadence_app.sweep"
FORWARD = "cadence_app.forward"
REPORT = "cadence_app.report"
CALL_HOOKS = "cadence_app.call_hooks"
DRAIN = "cadence_app.drain"
#: The tasks whose messages stand for no one call.
CHORES = (SWEEP, REPORT, CALL_HOOKS, DRAIN)
#: Options of Cadence's own tasks. The project's default limits do not suit them, because a sweep of
#: a large backlog takes minutes.
OWN_TASK_OPTIONS = {
    "ignore_result": True,
    "time_limit": 3700,
    "soft_time_limit": 3600,
    "rate_limit": 0,
}


def celery_app() -> Celery:
    """Return the project's Celery application.

    Celery's current app is not enough, because a client made later for another service becomes the
    current one.
    """
    first = _state.default_app
    return first if first is not None and first._config_source else _state.get_current_app()


def current_name(name: str) -> str:
    return conf().renamed.get(name, name)


def find(name: str) -> Task | None:
    app = celery_app()
    task = app.tasks.get(name)
    if task is None:
        import_tasks(app)
        task = app.tasks.get(name)
    return task


def not_found(name: str) -> str:
    """Return the error message for a task name that `find` does not know."""
    likely = get_close_matches(name, list(celery_app().tasks), n=1, cutoff=0.8)
    hint = f"Did you mean {likely[0]!r}? " if likely else ""
    return f"No task is called {name!r}. {hint}For another service's task, pass remote=True."


@cache
def import_tasks(app: Celery) -> None:
    """Import the task modules that a worker would. Only workers and beat do so by themselves."""
    for receiver in signals.import_modules._live_receivers(app):
        # Celery's own receiver would set Django up again, logging included, and run every check.
        if not isinstance(getattr(receiver, "__self__", None), DjangoFixup):
            receiver(signal=signals.import_modules, sender=app)
    for module in app.loader.default_modules:
        app.loader.import_task_module(module)


def is_own(name: str) -> bool:
    """Return whether the task is one of Cadence's."""
    return name.startswith("cadence_app.")


def batch_size(task: Task | None) -> int | None:
    """Return the task's batch size, or None if it takes no batches.

    The size is capped at what one statement and one message should carry.
    """
    size = getattr(task.__class__, "batch_size", None)
    if type(size) is int and size > 0 and batch_parameter(task):
        return min(size, 10_000)
    return None


class BatchParameter(NamedTuple):
    name: str
    #: False if the parameter may as well be an ordinary one, of a task with its own `batch_size`.
    certain: bool


@lru_cache(maxsize=1024)
def batch_parameter(task: Task) -> BatchParameter | None:
    """Return the parameter in which a task that has a `batch_size` would get its calls.

    Many task classes have a `batch_size` for their own use, so the attribute alone proves nothing.
    """
    signature = inspect.signature(task.run, annotation_format=Format.STRING)
    try:
        [name] = signature.bind([]).arguments
    except TypeError:
        return None
    in_decorator = {"_decorated", "batch_size"} <= vars(task.__class__).keys()
    named = name == "calls"
    if "BatchedCall" in str(signature.parameters[name].annotation) or (in_decorator and named):
        return BatchParameter(name, certain=True)
    return BatchParameter(name, certain=False) if in_decorator or named else None


def batch_doubt(task: Task | None) -> str | None:
    """Return the error message for a task that may or may not be meant to take batches."""
    parameter = batch_parameter(task) if batch_size(task) else None
    if parameter is None or parameter.certain:
        return None
    return (
        f"has a batch_size, and it is unclear whether its parameter {parameter.name!r} takes a "
        "batch of calls. If it does, annotate it as list[BatchedCall]. If the batch_size is for "
        "the task's own use, rename that."
    )


@lru_cache(maxsize=4096)
def shape(count: int, *keywords: str) -> str:
    """Return the number of arguments and the keyword names, which decide whether a call binds."""
    return json.dumps([count, *sorted(keywords)], separators=(",", ":"))


@lru_cache(maxsize=4096)
def binding_error(task: Task, given: str) -> str | None:
    """Return why arguments of this shape do not bind to the task, or None if they do."""
    header: Any = getattr(task, "__header__", None)
    if header is None or not task.typing or batch_size(task):
        return None
    count, *keywords = json.loads(given)
    try:
        header(*[None] * count, **dict.fromkeys(keywords))
    except TypeError as error:
        return str(error)
    return None
