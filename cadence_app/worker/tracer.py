"""Puts the guard in front of Celery's tracer, which is what runs a task in a worker.

A message without Cadence's header goes to the tracer that Celery built. One with the header goes to
a second tracer, which also reports how the task ended.
"""

import logging
import time
from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

from billiard.einfo import ExceptionInfo
from celery import Task, states
from celery.app.trace import TraceInfo, build_tracer, trace_ok_t
from celery.exceptions import Ignore, MaxRetriesExceededError, Retry
from celery.utils.serialization import get_pickleable_exception
from django.db import connections

from cadence_app import patches
from cadence_app.celeryapp import call_header, payload, registry
from cadence_app.worker import coroutines, pace, parent, task_events
from cadence_app.worker.guard import Guard
from cadence_app.worker.run import Run, Verdict, current_run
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
        coroutines.install(task)
        trace: Trace = build_tracer(task.name, task, Info=Reporter, app=task.app, **self.options)
        return trace

    def __call__(self, task_id: str, args: Any, kwargs: Any, request: dict[str, Any]) -> Any:
        if not call_header.is_ours(request.get(call_header.NAME)):
            if successes.pending and self.task.name != registry.DRAIN:
                successes.flush()  # This task might take the process down with it.
            return self.plain(task_id, args, kwargs, request)
        # These are removed, or Celery would copy them to messages that the task sends itself.
        text, monitored = request.pop(call_header.NAME), request.pop(task_events.WANTED, False)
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
        calls = guard.admit()
        if monitored:
            task_events.announce(header, task_id, request.get("hostname"), started=bool(calls))
        if not calls:
            return _not_started()
        name = args[0] if self.task.name == registry.FORWARD else self.task.name
        run = Run(self.task, name, header.alias, guard.version, calls)
        run.is_watched = monitored
        run.celery_decides |= bool(request.get("retries")) and guard.version == header.version
        if guard.with_payload and not self.batched:
            if guard.version != header.version:
                request["retries"] = 0
            if self.task.name == registry.FORWARD:
                args = [args[0], *payload.decode(calls[0].payload), args[3]]
            else:
                args, kwargs = payload.decode(calls[0].payload)
        began = time.perf_counter()
        answer = self.run(run, task_id, args, kwargs, request)
        pace.note(name, time.perf_counter() - began, 1)
        return answer or _not_started()

    def run(self, run: Run, task_id: str, args: Any, kwargs: Any, request: dict[str, Any]) -> Any:
        """Trace calls that have started, and return Celery's answer if the task was called."""
        run.is_watched |= bool(request.get("errbacks")) or _asks_for_result(self.task, request)
        if self.batched:
            args, kwargs = [run.batch()], {}
            if not args[0]:
                run.end(None)
                return None
        trace = partial(self.reporting, task_id, args, kwargs, request)
        return run.execute(trace, request, self.batched)


def guarded_tracer(task: Task) -> GuardedTracer:
    """Return the tracer that the worker has built, or one for a process that is no worker."""
    tracer = task.__trace__
    return tracer if isinstance(tracer, GuardedTracer) else in_process_tracer(task)


def in_process_tracer(task: Task) -> GuardedTracer:
    patches.install_in_inline_worker()
    plain = build_tracer(task.name, task, eager=True, propagate=True, app=task.app)
    return GuardedTracer(task, plain, eager=True)


def _asks_for_result(task: Task, request: dict[str, Any]) -> bool:
    return bool(task.ignore_result) and request.get("ignore_result") is False


def _not_started() -> Any:
    """Return what Celery's tracer does for a task that raised `Ignore`."""
    try:
        raise Ignore()  # `ExceptionInfo` needs a traceback.
    except Ignore as ignore:
        info = ExceptionInfo(internal=True)
        return trace_ok_t(info, TraceInfo(states.IGNORED, ignore), 0.0, None)


class Reporter(TraceInfo):
    """Celery makes one of these whenever a task ends other than by returning."""

    __slots__ = ("_verdict",)

    def __init__(self, state: str, retval: BaseException) -> None:
        run = current_run.get()
        self._verdict = run.end(retval, traced=True) if run else None
        if self._verdict in (Verdict.AGAIN, Verdict.UNKNOWN) and state == states.FAILURE:
            # Errbacks, `on_failure` and the result wait for the last attempt, as under autoretry.
            state, retval = states.RETRY, Retry(exc=get_pickleable_exception(retval))
        elif self._verdict is Verdict.LAST and isinstance(retval, Retry):
            # The task asked for a retry that the call may not have, as after a cancel.
            state, retval = states.FAILURE, retval.exc or MaxRetriesExceededError(str(retval))
        super().__init__(state, retval)

    def handle_failure(self, task: Task, req: Any, store_errors: bool = True, **_: Any) -> Any:
        # Celery asks for no errbacks after a `Retry`, even one that has become the last failure.
        # An errback may undo the work, so none is called if the work is done.
        failed = self._verdict is not Verdict.DONE
        return super().handle_failure(task, req, store_errors, call_errbacks=failed)

    def handle_retry(self, task: Task, req: Any, store_errors: bool = True, **more: Any) -> Any:
        # Another worker may have stored the call's last result already.
        store_errors &= self._verdict is not Verdict.UNKNOWN
        return super().handle_retry(task, req, store_errors, **more)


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
