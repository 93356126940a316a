"""Puts the guard in front of Celery's tracer, which is what runs a task in a worker.

A message without Cadence's header goes to the tracer that Celery built. One with the header goes to
a second tracer, which also reports how the task ended.
"""

import logging
from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

from billiard.einfo import ExceptionInfo
from celery import Task, states
from celery.app.trace import TraceInfo, build_tracer, trace_ok_t
from celery.exceptions import Ignore, Retry
from celery.utils.serialization import get_pickleable_exception
from django.db import connections

from cadence_app import patches
from cadence_app.celeryapp import call_header, payload, registry
from cadence_app.worker import parent
from cadence_app.worker.guard import Guard
from cadence_app.worker.run import Run, current_run
from cadence_app.worker.success_buffer import successes

log = logging.getLogger(__name__)

type Trace = Callable[[str, Any, Any, dict[str, Any]], Any]
RETRY_ARGUMENTS = ("args", "kwargs", "exc", "throw", "eta", "countdown", "max_retries")


class GuardedTracer:
    def __init__(self, task: Task, plain: Trace, **options: Any) -> None:
        self.task, self.plain, self.options = task, plain, options
        self.batched = bool(registry.batch_size(task))

    @cached_property
    def reporting(self) -> Trace:
        task = self.task
        patches.install_in_task(task, retry=partial(_retry_in_the_row, task))
        trace: Trace = build_tracer(task.name, task, Info=Reporter, app=task.app, **self.options)
        return trace

    def __call__(self, task_id: str, args: Any, kwargs: Any, request: dict[str, Any]) -> Any:
        # The header is removed, or Celery would copy it to messages that the task sends itself.
        text = request.pop(call_header.NAME, None)
        if text is None:
            if successes.pending:
                successes.flush()  # This task might take the process down with it.
            return self.plain(task_id, args, kwargs, request)
        try:
            header = call_header.read(text)
            connections.settings[header.alias]
        except (KeyError, TypeError, ValueError) as error:
            log.error("Left %s[%s] to another worker: %r", self.task.name, task_id, error)
            return _not_started()
        ids = header.ids(task_id, args)
        if header.batch and not self.batched:
            parent.bounce(header, ids, f"{self.task.name} no longer takes batches")
            return _not_started()
        guard = Guard(header, ids, with_payload=self.batched or header.bare)
        if not (calls := guard.admit()):
            return _not_started()
        name = args[0] if self.task.name == registry.FORWARD else self.task.name
        run = Run(self.task, name, header.alias, guard.version, calls)
        run.celery_decides |= bool(request.get("retries")) and guard.version == header.version
        if self.batched:
            args, kwargs = [run.batch()], {}
            if not args[0]:
                run.end(None)
                return _not_started()
        elif guard.with_payload:
            if guard.version != header.version:
                request["retries"] = 0
            if self.task.name == registry.FORWARD:
                args = [args[0], *payload.decode(calls[0].payload), args[3]]
            else:
                args, kwargs = payload.decode(calls[0].payload)
        trace = partial(self.reporting, task_id, args, kwargs, request)
        return run.execute(trace, request, self.batched) or _not_started()


def _not_started() -> Any:
    """Return what Celery's tracer does for a task that raised `Ignore`."""
    try:
        raise Ignore()  # `ExceptionInfo` needs a traceback.
    except Ignore as ignore:
        info = ExceptionInfo(internal=True)
        return trace_ok_t(info, TraceInfo(states.IGNORED, ignore), 0.0, None)


class Reporter(TraceInfo):
    """Celery makes one of these whenever a task ends other than by returning."""

    __slots__ = ()

    def __init__(self, state: str, retval: BaseException) -> None:
        run = current_run.get()
        if run and run.end(retval) and state == states.FAILURE:
            # Errbacks, `on_failure` and the result wait for the last attempt, as under autoretry.
            state, retval = states.RETRY, Retry(exc=get_pickleable_exception(retval))
        super().__init__(state, retval)


def _retry_in_the_row(
    task: Task, original: Callable[..., Any], /, *args: Any, **kwargs: Any
) -> Any:
    """Do `retry()` with its policy intact but with no message: the row holds the next attempt."""
    run, request = current_run.get(), task.request
    if run is None or run.task is not task or len(task.request_stack) > 1:
        return original(*args, **kwargs)
    options = {key: value for key, value in kwargs.items() if key not in RETRY_ARGUMENTS}
    run.celery_decides = True
    # Celery leaves the next attempt of an eager task to its caller, and so publishes nothing.
    was_eager, request.is_eager = request.is_eager, True
    try:
        result = original(*args, **kwargs)
    except Retry as raised:
        if raised.sig is not None:
            run.retry(raised, options)
            raised.sig = None  # A batch's calls must not be pickled along with the exception.
        raise
    finally:
        request.is_eager = was_eager
    run.retry(result, options)
    return result
