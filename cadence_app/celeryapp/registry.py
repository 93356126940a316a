"""What this process knows about a task: whether it exists, and which arguments it takes."""

import json
from difflib import get_close_matches
from functools import cache, lru_cache
from typing import Any

from celery import Celery, Task, _state, signals
from celery.fixups.django import DjangoFixup

from cadence_app.core.conf import conf

SWEEP = "cadence_app.sweep"
FORWARD = "cadence_app.forward"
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


def batch_size(task: Task | None) -> int | None:
    """Return the task's batch size, or None if it takes no batches.

    The size is capped at what one statement and one message should carry.
    """
    size = getattr(task, "batch_size", None)
    return min(size, 10_000) if type(size) is int and size > 0 else None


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
