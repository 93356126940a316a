"""Tells Celery of an end that its tracer did not see, as it would have reported that end itself."""

import logging
from contextlib import suppress
from functools import lru_cache
from typing import Any

from celery import Celery, Task, signals, states
from celery.app.task import Context
from celery.exceptions import NotRegistered, TaskRevokedError, TimeLimitExceeded, WorkerLostError
from celery.utils.functional import maybe_list
from celery.utils.saferepr import saferepr
from kombu.exceptions import OperationalError
from kombu.utils import json
lazy from billiard.einfo import ExceptionInfo
lazy from celery.backends.rpc import RPCBackend

from cadence_app.celeryapp import payload, registry
from cadence_app.core.errors import CallFailed, Refused

log = logging.getLogger(__name__)

#: The errors that Celery raises for the same faults, by the first word of a call's reason.
ERRORS: dict[str, type[Exception]] = {
    "TimeLimitExceeded": TimeLimitExceeded,
    "WorkerLost": WorkerLostError,
    "WorkerLostError": WorkerLostError,
    "NotRegistered": NotRegistered,
}


def are_watched() -> bool:
    """Return whether the project's settings keep any task's results, or ask for task events."""
    app = registry.celery_app()
    return _are_watched(app, len(app._tasks))


@lru_cache(maxsize=8)
def _are_watched(app: Celery, _task_count: int) -> bool:
    if wants_events(app):
        return True
    if not _has_backend(app):
        return False
    if not app.conf.task_ignore_result or app.conf.task_store_errors_even_if_ignored:
        return True
    registry.import_tasks(app)
    own = [task for name, task in app.tasks.items() if not name.startswith("celery.")]
    return any(not task.ignore_result or task.store_errors_even_if_ignored for task in own)


def _has_backend(app: Celery) -> bool:
    """Ask the settings and not `app.backend`, as making some backends connects to their server."""
    return bool((app.backend_cls or app.conf.result_backend or "disabled") != "disabled")


def wants_events(app: Celery) -> bool:
    return bool(app.conf.worker_send_task_events or app.conf.task_send_sent_event)


def send_event(kind: str, task_id: str, hostname: str | None = None, **fields: Any) -> None:
    """Send a task event from a process that has no dispatcher, such as a worker's child."""
    with registry.celery_app().events.default_dispatcher(hostname) as dispatcher:
        dispatcher.send(kind, uuid=task_id, **fields)


class End:
    """How a call ended. `call` is its row, and `events` says whether anything monitors Celery."""

    def __init__(self, call: Any, events: bool) -> None:
        self.call, self.id, self.app = call, str(call.id), registry.celery_app()
        self.name = registry.current_name(call.task)
        self.task: Task | None = None if call.remote else registry.find(self.name)
        self.options: dict[str, Any] = {}
        with suppress(Exception):  # Options that cannot be decoded may be why the call failed.
            self.options = json.loads(call.options or "{}")
        # A batch has a task id of its own, so Celery knows nothing by the ids of its calls.
        known = not registry.batch_size(self.task)
        self.sends_event = known and events and getattr(self.task, "send_events", True)
        self.stores_result = known and self._keeps_errors()
        self.errbacks = [] if call.state == "cancelled" else self.options.get("link_error")
        self.has_hooks = bool(self.errbacks or (self.task and call.state == "failed"))
        self.matters = self.has_hooks or self.stores_result or self.sends_event

    def _keeps_errors(self) -> bool:
        task, conf = self.task, self.app.conf
        if not (getattr(task, "_backend", None) or _has_backend(self.app)):
            return False
        ignored = task.ignore_result if task else conf.task_ignore_result
        anyway = (
            task.store_errors_even_if_ignored if task else conf.task_store_errors_even_if_ignored
        )
        return bool(anyway or not self.options.get("ignore_result", ignored))

    @property
    def backend(self) -> Any:
        return (self.task or self.app).backend

    def has_succeeded(self) -> bool:
        """Return whether a success is stored, and if so send the event that its worker did not."""
        # Only the caller can read a result that was sent to its reply queue.
        if isinstance(self.backend, RPCBackend):
            return False
        meta = self.backend.get_task_meta(self.id, cache=False)
        if meta["status"] == states.SUCCESS and self.sends_event:
            with suppress(OperationalError):
                result = saferepr(meta["result"], 1024)
                send_event("task-succeeded", self.id, result=result, runtime=0)
        return bool(meta["status"] == states.SUCCESS)

    @property
    def error(self) -> Exception:
        state, reason = self.call.state, str(self.call.reason or "")
        if state == "refused":
            return Refused(reason)
        if state != "failed":
            revoked: Exception = TaskRevokedError(state)
            return revoked
        name, _, detail = reason.partition(": ")
        return ERRORS[name](detail) if name in ERRORS else CallFailed(reason)

    def _request(self, *, with_arguments: bool, eager: bool = False) -> Context:
        args, kwargs, headers = [], {}, self.options.get("headers")
        if with_arguments:
            with suppress(Exception):  # A payload that cannot be decoded may be why it failed.
                args, kwargs = payload.decode(self.call.payload)
        priority = self.options.get("priority", getattr(self.task, "priority", None))
        return Context(
            headers or {},  # In a worker each header is an attribute too.
            headers=headers,
            parent_id=self.options.get("parent_id"),
            id=self.id,
            task=self.name,
            args=args,
            kwargs=kwargs,
            retries=self.call.retries,
            root_id=self.options.get("root_id", self.id),
            reply_to=self.options.get("reply_to"),
            errbacks=maybe_list(self.errbacks),
            delivery_info={"routing_key": self.call.queue, "priority": priority, "is_eager": eager},
            called_directly=False,
        )

    def publish(self) -> None:
        """Store the result and send the event. Doing so twice does no harm."""
        error = self.error
        revoked = isinstance(error, TaskRevokedError)
        if self.stores_result:
            state = states.REVOKED if revoked else states.FAILURE
            request = self._request(with_arguments=self.app.conf.result_extended)
            self.backend.store_result(self.id, error, state, self.call.traceback, request=request)
        if self.sends_event and revoked:
            send_revoked(self.id, expired=self.call.state == "dropped")
        elif self.sends_event:
            send_event("task-failed", self.id, exception=repr(error), traceback=self.call.traceback)

    def call_hooks(self, *, eager: bool) -> None:
        """Call the errbacks, and after a failure the task's own hooks. A broker error is raised."""
        error, task = self.error, self.task
        request = self._request(with_arguments=True, eager=eager)
        if self.errbacks:
            self.backend.mark_as_failure(
                self.id, error, self.call.traceback, request, store_result=False
            )
        if task and self.call.state == "failed":
            task.request_stack.push(request)
            try:
                _call_failure_hooks(task, request, error)
            except Exception:
                log.exception("A failure hook of %s[%s] raised.", self.name, self.id)
            finally:
                task.request_stack.pop()


def send_revoked(task_id: str, hostname: str | None = None, *, expired: bool) -> None:
    send_event("task-revoked", task_id, hostname, terminated=False, signum=None, expired=expired)


def _call_failure_hooks(task: Task, request: Context, error: Exception) -> None:
    try:
        raise error  # `ExceptionInfo` needs a traceback.
    except Exception:
        info = ExceptionInfo()
    task.on_failure(error, request.id, request.args, request.kwargs, info)
    signals.task_failure.send(
        sender=task,
        task_id=request.id,
        exception=error,
        args=request.args,
        kwargs=request.kwargs,
        traceback=error.__traceback__,
        einfo=info,
    )
    task.after_return(states.FAILURE, error, request.id, request.args, request.kwargs, None)
