"""What the patches of a Celery worker do. Each function is given the method that it replaces."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

from billiard.einfo import ExceptionWithTraceback
from celery import Task


class TracerSlot:
    """Replaces `Task.__trace__`, where a worker keeps each task's tracer, and guards the tracer.

    That covers every pool and every task, whatever its base class or annotations. It also comes
    before Celery's signals, and before its record that the task has started.
    """

    def __init__(self, guard: type[Any]) -> None:
        self.guard = guard

    def __get__(self, task: Task | None, owner: object = None) -> Any:
        if task is None:
            return None
        tracer = vars(task).get("__trace__")
        # A library that wraps a tracer, or puts one back, may hand over a guarded one.
        if tracer is not None and not isinstance(tracer, self.guard):
            tracer = vars(task)["__trace__"] = self.guard(task, tracer)
        return tracer

    def __set__(self, task: Task, tracer: Any) -> None:
        vars(task)["__trace__"] = tracer


def on_failure(
    on_child_lost: Callable[[Any, BaseException], None],
    original: Any,
    request: Any,
    exc_info: Any,
    *args: Any,
    **kwargs: Any,
) -> Any:
    """Report a child that died or passed its hard time limit. No signal covers every such case."""
    if not kwargs.get("return_ok"):  # That marks a failure which the child reported itself.
        error = exc_info.exception
        on_child_lost(request, error.exc if isinstance(error, ExceptionWithTraceback) else error)
    return original(request, exc_info, *args, **kwargs)


def on_connection_error(original: Any, consumer: Any, error: Exception) -> Any:
    """Keep a worker alive when Redis goes down while the worker holds messages.

    Celery 5.7 first discards the broken connection's transport and then closes the connection. The
    close tries to put the held messages back through that transport, and the `AttributeError` ends
    the worker. Calls are sent ahead of their time, so a worker nearly always holds some.
    """
    close = consumer.connection.close

    def close_quietly() -> None:
        with suppress(AttributeError):
            close()

    consumer.connection.close = close_quietly
    return original(consumer, error)


def on_messages_ready(original: Any, channel: Any, url: str, queue: str, answer: Any) -> Any:
    """Keep a worker alive when a poll of SQS times out or gets a server error.

    kombu 5.7 means to take such a poll for an empty one, but passes on `[]` where its reader
    expects a dictionary, and the `AttributeError` ends the worker.
    """
    return original(channel, url, queue, answer or {})


def join_exited_workers(
    on_children_exited: Callable[[list[int]], None], original: Any, *args: Any, **kwargs: Any
) -> Any:
    statuses = original(*args, **kwargs)
    on_children_exited(statuses)
    return statuses
