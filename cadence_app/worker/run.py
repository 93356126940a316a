"""One run of a target, from its admission by the guard to its recorded end."""

import logging
import os
from collections.abc import Callable
from contextlib import ExitStack, suppress
from contextvars import ContextVar
from enum import Enum, auto
from operator import attrgetter
from typing import Any

from billiard.common import terminate_handler_fired
from celery import Task
from celery.exceptions import Reject, Retry
from django.db import Error

from cadence_app import runtime
from cadence_app.celeryapp import ends, payload, registry
from cadence_app.core import clock, current, events
from cadence_app.core.conf import conf
from cadence_app.models import DelayedCall, State
from cadence_app.propagation import context
from cadence_app.storage.attempts import AttemptResult
from cadence_app.storage.connection import internal_connection
from cadence_app.storage.statements import Started
from cadence_app.worker import end_hooks, owner_check, results
from cadence_app.worker.batch import BatchedCall
from cadence_app.worker.failures import record_or_defer
from cadence_app.worker.leases import Lease, leases
from cadence_app.worker.success_buffer import successes
lazy from cadence_app.propagation import tracing

log = logging.getLogger(__name__)

current_run: ContextVar[Run | None] = ContextVar("cadence_run", default=None)


class Verdict(Enum):
    """What follows a run."""

    LAST = auto()
    AGAIN = auto()
    #: The task returned, and then Celery could not store its result or send its links.
    DONE = auto()
    #: The end is not recorded yet, or the call has passed to another worker.
    UNKNOWN = auto()


class Run:
    """`name` is the task that the calls name. For a remote call, `task` only forwards to it."""

    def __init__(
        self, task: Task, name: str, alias: str, version: int, calls: list[Started]
    ) -> None:
        self.name, self.began = name, clock.now()
        self.task, self.alias, self.version, self.calls = task, alias, version, calls
        self.lease = Lease(alias, version, tuple(call.id for call in calls))
        #: The results of the calls of a batch that were failed or refused one by one.
        self.own_results: dict[str, AttemptResult] = {}
        #: Whether the task has used `retry()`, so that its own policy replaces `attempts`.
        self.celery_decides = bool(getattr(task, "autoretry_for", None))
        #: Whether a monitor or an errback awaits this run's end, whatever the settings say.
        self.is_watched = False
        #: Whether it has one call, though the row may say that it started with others.
        self.is_alone = False
        self._retry: AttemptResult | None = None
        self._batch: list[BatchedCall] = []
        self._verdict: Verdict | None = None
        #: What must last until Celery's tracer has returned.
        self._tracing = ExitStack()
        self._pid = os.getpid()
        self._span: Any = None

    def batch(self) -> list[BatchedCall]:
        """Return the target's argument. A call that cannot be decoded fails, and is left out."""
        batch = self._batch
        for call in sorted(self.calls, key=attrgetter("due_at", "id")):
            try:
                args, kwargs = payload.decode(call.payload)
                batch.append(BatchedCall(call, args, kwargs, self.own_results))
            except Exception as error:
                result = results.failure(error, State.FAILED)
                self.own_results[call.id] = result._replace(whole_run=False)
        return batch

    def execute(self, trace: Callable[[], Any], request: dict[str, Any], batched: bool) -> Any:
        """Call the tracer and return its answer, or None if the task could not be called."""
        first = self.calls[0]
        call = None if batched else current.CurrentCall(first)
        trail = max((call.trail or "" for call in self.calls), key=len) if batched else first.trail
        keyed = {_hex(c.slot): _hex(c.id) for c in self.calls if c.slot} if batched else {}
        leases.hold(self.lease)
        try:
            with (
                current.running_task.set(current.RunningTask(call, self.task.name, trail, keyed)),
                current_run.set(self),
            ):
                if conf().tracing or conf().context or any(map(attrgetter("context"), self.calls)):
                    return self._with_context(trace, request)
                return self._traced(trace)
        finally:
            leases.release(self.lease)

    def _with_context(self, trace: Callable[[], Any], request: dict[str, Any]) -> Any:
        """Run the task in a span, and in the context that its calls were armed in."""
        stack = ExitStack()
        try:
            if conf().tracing:
                span = tracing.span(self.name, self.calls, request)
                self._span = stack.enter_context(span)
            context.restore({call.context for call in self.calls}, stack)
        except Exception as error:
            self.celery_decides = False  # The task has not run, so its policy does not apply.
            self.end(error)
            return None
        else:
            return self._traced(trace)
        finally:
            try:
                stack.close()
            except Exception:
                log.exception("The context of %s could not be cleared.", self.name)

    def _traced(self, trace: Callable[[], Any]) -> Any:
        if any(map(attrgetter("owner"), self.calls)) and not self._cancel_orphans():
            self.end(None)
            return None
        try:
            with self._tracing:
                result = trace()
        except BaseException as error:
            # A child told to stop has 0.1 s to live, and only its parent knows why.
            if not terminate_handler_fired():
                self.end(error)
            raise
        self.end(None)
        return result

    def _cancel_orphans(self) -> bool:
        """Leave out the calls whose owner is gone, and return whether any call is left."""
        if gone := set(owner_check.orphans(self.alias, self.calls)):
            cancelled = AttemptResult(State.CANCELLED, owner_check.REASON, whole_run=False)
            self.own_results.update(dict.fromkeys(gone, cancelled))
            self._batch[:] = [call for call in self._batch if str(call.id) not in gone]
        return len(self.own_results) < len(self.calls)

    def retry(self, retry: Retry, options: dict[str, Any]) -> None:
        self._retry = results.of_retry(self.task, retry, options)

    def end(self, error: BaseException | None, traced: bool = False) -> Verdict:
        """Record the end, the first time only. If it is `traced`, Celery is about to report it."""
        # A process that the target has forked must not end the call.
        if self._verdict or os.getpid() != self._pid:
            return self._verdict or Verdict.UNKNOWN
        self._verdict = Verdict.LAST
        common = self._retry or (error and results.of_error(error, self.celery_decides))
        if common and self._needs_no_report(common, error, traced):
            # The process may yet die before Celery has told of a last failure.
            owed = common.state in (State.PENDING, State.FAILED) and not self._batch
            common = common._replace(reported=not owed, report_within=conf().lease)
        if common and self.is_alone:
            common = common._replace(whole_run=False)
        done = self.calls
        if common or self.own_results:
            unsuccessful = dict.fromkeys(self.lease.ids, common) if common else {}
            self._verdict = self._record(unsuccessful := unsuccessful | self.own_results)
            if common and common.state == State.DONE:
                self._verdict = Verdict.DONE
            done = [call for call in self.calls if call.id not in unsuccessful]
        if done:
            slots = {call.slot: call.occurs_at is not None for call in done if call.slot}
            successes.add(self.alias, self.version, [call.id for call in done], slots)
            if events.has_listeners("done"):
                self._emit_done(done)
        return self._verdict

    def _needs_no_report(
        self, result: AttemptResult, error: BaseException | None, traced: bool
    ) -> bool:
        """Return whether Celery learns of this end without a sweep, or nothing awaits it."""
        if self.task.name == registry.FORWARD:
            return False  # The forwarding message has neither the call's result nor its errbacks.
        if result.state == State.REFUSED:
            return not (self.is_watched or ends.are_watched())
        return traced and not (isinstance(error, Reject) and error.requeue)

    def _record(self, unsuccessful: dict[str, AttemptResult]) -> Verdict:
        attempted = {pk: each for pk, each in unsuccessful.items() if each.state != State.CANCELLED}
        runtime.current().attempts_ended(self.alias, self.task.name, attempted)
        verdict = Verdict.LAST
        for call_id, result in unsuccessful.items():
            if self._span and result.state in (State.PENDING, State.FAILED):
                tracing.mark_failed(self._span)
            recorded = record_or_defer(self.alias, call_id, self.version, result)
            if recorded is None:
                verdict = Verdict.UNKNOWN
            elif recorded.state == State.PENDING:
                verdict = Verdict.AGAIN
            elif result.report_within and not result.reported:
                self._tracing.enter_context(end_hooks.reporting(self.alias, call_id, self.version))
        return verdict

    def _emit_done(self, calls: list[Started]) -> None:
        duration = clock.to_timedelta(took := clock.now() - self.began)
        if took >= conf().lease:
            with suppress(Error):
                calls = self._still_ours(calls)
        for call in calls:
            about = call.id, self.name, call.due_at, call.attempt
            lateness = clock.to_timedelta(self.began - call.due_at)
            events.emit(
                events.outcome("done", self.alias, about, lateness=lateness, duration=duration)
            )

    def _still_ours(self, calls: list[Started]) -> list[Started]:
        """Return the calls that are still this run's. One that lost its lease had another end."""
        with internal_connection(self.alias) as using:
            rows = DelayedCall.objects.using(using).filter(
                pk__in=[call.id for call in calls],
                version=self.version,
                state__in=(State.RUNNING, State.DONE),
            )
            own = set(map(str, rows.values_list("pk", flat=True)))
        return [call for call in calls if call.id in own]


def _hex(uuid: str) -> str:
    return uuid.replace("-", "")
