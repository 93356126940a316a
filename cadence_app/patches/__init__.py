"""The one place where Cadence changes Celery, kombu, billiard or a web server.

Each function here installs what one kind of process needs, and nothing is installed on import.
What a patch does for Cadence is passed in, so this package knows only the libraries.
docs/internals.md lists the patches, and pyproject.toml holds the libraries to the series tested.
"""

from collections.abc import Callable
from functools import partial, wraps
from typing import Any

lazy from billiard.pool import Pool
lazy from celery import Celery, Task
lazy from celery.app.trace import _install_stack_protection
lazy from celery.worker.consumer import Consumer
lazy from celery.worker.request import Request
lazy from gunicorn.workers.base import Worker
lazy from uvicorn.server import Server

lazy from cadence_app.patches import sending, web, worker


def install_in_worker(
    app: Celery,
    *,
    guard: type[Any],
    is_call: Callable[[Any], bool],
    on_child_lost: Callable[[Request, BaseException], None],
) -> None:
    """Patch a Celery worker's main process, or a child that was spawned and not forked.

    `guard(task, tracer)` makes what runs in place of each task's tracer, and
    `is_call(headers)` tells the messages whose failures Celery must not take for final.
    """
    Task.__trace__ = worker.TracerSlot(guard)
    _wrap(Request, "on_failure", partial(worker.on_failure, is_call, on_child_lost))
    _wrap(Request, "on_timeout", partial(worker.on_timeout, is_call))
    _wrap(Consumer, "on_unknown_task", partial(worker.on_unknown_task, is_call))
    _wrap(Consumer, "on_connection_error_after_connected", worker.on_connection_error)
    transport = app.connection_for_read().get_transport_cls()
    if transport.driver_type == "redis":
        _wrap(Consumer, "call_soon_ack", worker.call_soon_ack)
    if transport.driver_type == "sqs":
        _wrap(transport.Channel, "_on_messages_ready", worker.on_messages_ready)


def install_in_prefork_parent(*, on_children_exited: Callable[[list[int]], None]) -> None:
    """Tell the parent the exit statuses of its children, which no signal of Celery's does."""
    _wrap(Pool, "_join_exited_workers", partial(worker.join_exited_workers, on_children_exited))


def install_in_task(task: Task, *, retry: Callable[..., Any]) -> None:
    """Pass one task's `retry()` to `retry(original, ...)`, once it first runs for a call."""
    _wrap(task, "retry", retry)


def install_around_run(task: Task, *, run: Callable[..., Any]) -> None:
    """Wrap one task's own function, inside the wrapper that `autoretry_for` puts around it."""
    if hasattr(task, "_orig_run"):
        _wrap(task, "_orig_run", run)
    else:
        _wrap(task, "run", run)


def install_around_call(task: Task, *, call: Callable[..., Any]) -> None:
    _wrap(type(task), "__call__", call)


def install_in_request(request: Request, *, send_event: Callable[..., None]) -> None:
    _wrap(request, "send_event", send_event)


def install_in_caller(*, is_wanted: Callable[[str, Any], bool], take: sending.Take) -> None:
    """Give `take` each message of which `is_wanted(name, task_id)` is true, and do not publish it.

    This is for a process that arms a call through an override of either method.
    """
    _wrap(Task, "apply_async", partial(sending.apply_async, is_wanted))
    _wrap(Celery, "send_task", partial(sending.send_task, is_wanted, take))


def install_in_inline_worker() -> None:
    """Apply Celery's own patch for workers to a process that runs calls without one.

    Without it, a task's own `__call__` would hide the request from `retry()`.
    """
    _install_stack_protection()


def install_in_gunicorn_master(*, on_worker_loaded: Callable[[Any], None]) -> None:
    """Under `--preload`, tell each worker when it has the application and is about to serve."""
    _wrap(Worker, "init_process", partial(web.init_process, on_worker_loaded))


def install_in_gunicorn_worker(instance: Any, *, on_stopped: Callable[[], None]) -> None:
    _wrap(instance, "run", partial(web.run, on_stopped))


def install_in_uvicorn(*, on_stopping: Callable[[], None], on_stopped: Callable[[], None]) -> None:
    _wrap(Server, "shutdown", partial(web.shutdown, on_stopping, on_stopped))


def _wrap(owner: Any, name: str, wrapper: Callable[..., Any]) -> None:
    """Make a method call `wrapper(original, *its_arguments)`, unless it does so already."""
    original = getattr(owner, name)
    if hasattr(original, "patched_by_cadence"):
        return

    @wraps(original)
    def patched(*args: Any, **kwargs: Any) -> Any:
        return wrapper(original, *args, **kwargs)

    patched.patched_by_cadence = True  # type: ignore[attr-defined]
    setattr(owner, name, patched)
