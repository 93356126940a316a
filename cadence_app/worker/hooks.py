"""Connects the worker's side to Celery. Importing this module does it."""

from functools import wraps
from typing import Any

from billiard.einfo import ExceptionWithTraceback
from celery import Task, signals
from celery.worker.consumer import Consumer
from celery.worker.request import Request

from cadence_app.core import clock
from cadence_app.core.conf import conf
from cadence_app.storage.connection import close_internal_connections, in_worker
from cadence_app.worker import heap, parent, polling, reconnect
from cadence_app.worker.background import background
from cadence_app.worker.tracer import GuardedTracer, Trace


class TracerSlot:
    """`Task.__trace__`, where a worker keeps each task's tracer.

    Guarding here covers every pool and every task, whatever its base class or annotations, and
    comes before Celery's signals and its record that the task has started.
    """

    def __get__(self, task: Task | None, owner: object = None) -> GuardedTracer | None:
        return None if task is None else vars(task).get("_cadence_tracer")

    def __set__(self, task: Task, trace: Trace | None) -> None:
        # Libraries that wrap a tracer, or put one back, hand us our own again.
        if trace is not None and not isinstance(trace, GuardedTracer):
            trace = GuardedTracer(task, trace)
        vars(task)["_cadence_tracer"] = trace


def _noticing_lost_children(original: Any) -> Any:
    @wraps(original)
    def on_failure(self: Request, exc_info: Any, *args: Any, **kwargs: Any) -> Any:
        # No signal covers every such case. `return_ok` marks what the child reported itself.
        if not kwargs.get("return_ok"):
            error = exc_info.exception
            wrapped = isinstance(error, ExceptionWithTraceback)
            parent.child_lost(self, error.exc if wrapped else error)
        return original(self, exc_info, *args, **kwargs)

    return on_failure


Task.__trace__ = TracerSlot()
Request.on_failure = _noticing_lost_children(Request.on_failure)
Consumer.on_connection_error_after_connected = reconnect.closing_quietly(
    Consumer.on_connection_error_after_connected
)
signals.worker_init.connect(polling.outlive_failed_polls)
signals.worker_init.connect(heap.freeze)


@signals.worker_init.connect
@signals.worker_process_init.connect
def become_worker(**_: Any) -> None:
    in_worker.set()


@signals.worker_ready.connect
def watch_children(sender: Any, **_: Any) -> None:
    if "prefork" in type(sender.pool).__module__:
        # It seldom needs a connection, and must not have one to pass on when it forks.
        background.on_idle = close_internal_connections
        background.submit(parent.renew_children, conf().heartbeat / clock.SECOND)


@signals.worker_process_shutdown.connect
@signals.worker_shutdown.connect
def write_what_is_owed(**_: Any) -> None:
    background.catch_up()
    close_internal_connections()


@signals.task_unknown.connect
def return_unknown_task(message: Any, **_: Any) -> None:
    if parent.header_in(message.headers):  # Any other message may have any body.
        parent.unknown_task(message.headers, message.payload[0])


@signals.task_revoked.connect
def cancel_revoked(request: Any, **_: Any) -> None:
    if given := parent.header_in(request):
        parent.revoked(given, given.ids(request.id, request.args))
