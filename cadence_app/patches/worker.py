"""What the patches of a Celery worker do. Each function is given the method that it replaces."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

from billiard.einfo import ExceptionWithTraceback
from celery import Task, signals
from celery.utils.log import get_logger
lazy from celery.worker import state

log = get_logger("celery.worker.request")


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
    is_call: Callable[[Any], bool],
    on_child_lost: Callable[[Any, BaseException], None],
    original: Any,
    request: Any,
    exc_info: Any,
    *args: Any,
    **kwargs: Any,
) -> Any:
    """Report a call's child that died or passed its hard time limit, which no signal fully covers.

    Celery would store a failure and call the errbacks, though only the row knows whether the
    attempt was the last.
    """
    # `return_ok` marks a failure which the child reported itself.
    if kwargs.get("return_ok") or not is_call(request.request_dict):
        return original(request, exc_info, *args, **kwargs)
    error = exc_info.exception
    error = error.exc if isinstance(error, ExceptionWithTraceback) else error
    on_child_lost(request, error)
    if request._already_cancelled or request._already_revoked or isinstance(error, MemoryError):
        return original(request, exc_info, *args, **kwargs)
    state.task_ready(request)
    request.send_event("task-retried", exception=repr(error), traceback=exc_info.traceback)
    if request.task.reject_on_worker_lost:
        request.reject(requeue=True)  # The child may have died before it started the call.
    request.acknowledge()
    log.error("Task handler raised error: %r", error, exc_info=exc_info.exc_info)
    return None


def on_timeout(
    is_call: Callable[[Any], bool], original: Any, request: Any, soft: bool, timeout: float
) -> Any:
    """Keep Celery from reporting a call as failed because one attempt passed its hard limit."""
    if soft or not is_call(request.request_dict):
        return original(request, soft, timeout)
    state.task_ready(request)
    request.acknowledge()
    log.error("Hard time limit (%ss) exceeded for %s[%s]", timeout, request.name, request.id)
    return None


def on_unknown_task(
    is_call: Callable[[Any], bool],
    original: Any,
    consumer: Any,
    body: Any,
    message: Any,
    error: Exception,
) -> Any:
    """Keep Celery from reporting a call as failed because one worker lacks its task."""
    if not is_call(message.headers):
        return original(consumer, body, message, error)
    name, task_id = message.headers["task"], message.headers["id"]
    log.error("Received unregistered task %s[%s], which is left to another worker.", name, task_id)
    message.reject_log_error(log, consumer.connection_errors)
    signals.task_unknown.send(sender=consumer, message=message, exc=error, name=name, id=task_id)
    return None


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


def call_soon_ack(
    original: Any, consumer: Any, settle: Callable[..., Any], *args: Any, **kwargs: Any
) -> Any:
    """Keep a worker alive when it acknowledges a message whose connection to Redis is lost.

    Celery 5.7 does so once it has reconnected, through the transport that it discarded, and the
    `AttributeError` ends the worker. On other brokers it only logs the error, as this does.
    """

    def settle_or_log() -> None:
        try:
            settle(*args, **kwargs)
        except AttributeError as error:
            log.warning("A message of a lost connection could not be acknowledged: %r", error)

    return original(consumer, settle_or_log)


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
