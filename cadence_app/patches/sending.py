"""Lets Cadence take a message where a project's overrides hand it on to Celery's own methods."""

from collections.abc import Callable
from functools import cache
from inspect import signature
from typing import Any

from celery import Celery, Task

#: A function that is given the name of a task, and the other arguments of `send_task` by name.
#: It returns the task id.
type Take = Callable[[str, dict[str, Any]], str]


def apply_async(
    is_wanted: Callable[[str, Any], bool], original: Any, task: Task, /, *args: Any, **kwargs: Any
) -> Any:
    given = _by_name(original, args, kwargs)
    if not is_wanted(task.name, given.get("task_id")):
        return original(task, *args, **kwargs)
    # Celery's own method would run an eager task, and add defaults that must not be stored.
    return task.app.send_task(
        task.name, given.pop("args", None), given.pop("kwargs", None), **given
    )


def send_task(
    is_wanted: Callable[[str, Any], bool],
    take: Take,
    original: Any,
    app: Celery,
    /,
    *args: Any,
    **kwargs: Any,
) -> Any:
    given = _by_name(original, args, kwargs)
    name = given.pop("name", "")
    if not is_wanted(name, given.get("task_id")):
        return original(app, *args, **kwargs)
    return app.AsyncResult(take(name, given))


def _by_name(method: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
    return dict(zip(_parameters(method), args, strict=False)) | kwargs


@cache
def _parameters(method: Any) -> list[str]:
    return list(signature(method).parameters)[1:]
