"""What only a worker's main process sees: lost children, unknown tasks and revoked messages.

It also renews its children's leases, since a task that keeps the GIL starves the child's own
thread. All of it is written in the background, so that the event loop never waits.
"""

import time
from contextlib import suppress
from functools import partial
from typing import Any

from celery.exceptions import TimeLimitExceeded
from celery.worker import state
from celery.worker.request import Request

from cadence_app.celeryapp import call_header, registry
from cadence_app.celeryapp.call_header import CallHeader
from cadence_app.core import clock
from cadence_app.core.conf import conf
from cadence_app.dispatch import recovery
from cadence_app.dispatch.drains import Drain
from cadence_app.dispatch.send import reject
from cadence_app.models import DelayedCall, State
from cadence_app.models.states import Lane
from cadence_app.storage import cancels, statements
from cadence_app.storage.attempts import AttemptResult
from cadence_app.storage.connection import internal_connection
from cadence_app.worker import results
from cadence_app.worker.background import background
from cadence_app.worker.failures import record
from cadence_app.worker.leases import process_prefix

#: With the waits between them these take about a quarter of an hour, so that a deploy can finish.
MAX_BOUNCES = 20


def header_in(headers: Any) -> CallHeader | None:
    if headers and call_header.is_ours(text := headers.get(call_header.NAME)):
        with suppress(TypeError, ValueError):
            return call_header.read(text)
    return None


def is_call(headers: Any) -> bool:
    """Return whether the message may start calls."""
    return header_in(headers) is not None or (headers or {}).get("task") == registry.DRAIN


def _alias(request: Request) -> str | None:
    """Return the database of the calls that a request may have started, if it is Cadence's."""
    if header := header_in(request.request_dict):
        return header.alias
    return Drain(*request.args).alias if request.type == registry.DRAIN else None


def _running_in_child(request: Request, alias: str) -> list[tuple[str, int]]:
    """Return the id and version of each of the request's calls that its child has started."""
    which: dict[str, Any]
    if header := header_in(request.request_dict):
        which = {"pk__in": header.ids(request.id, request.args), "lane": Lane.RUNNING}
    else:  # Only the child knows which calls its slice has.
        which = {"region__in": conf().regions, "state": State.RUNNING, "wake_at__lte": clock.LATEST}
    with internal_connection(alias) as using:
        calls = DelayedCall.objects.using(using).filter(
            worker__startswith=process_prefix(request.worker_pid), **which
        )
        return [(str(pk), version) for pk, version in calls.values_list("pk", "version")]


def renew_children() -> None:
    settings = conf()
    heartbeat = settings.heartbeat / clock.SECOND
    requests: list[Request] = []
    # If the set changes while it is copied, its tasks are short and need no renewal.
    with suppress(RuntimeError):
        requests = list(state.active_requests)
    for request in requests:
        slow = request.time_start and request.time_start < time.time() - heartbeat / 2
        if slow and (alias := _alias(request)):
            rows, lease_end = _running_in_child(request, alias), clock.now() + settings.lease
            for version in {version for _, version in rows}:
                with internal_connection(alias) as using:
                    ids = [call_id for call_id, _ in rows]
                    statements.renew(using, lease_end=lease_end, ids=ids, version=version)
    background.submit(renew_children, heartbeat)


def child_lost(request: Request, error: BaseException) -> None:
    """Record the attempt of a child that died, or was killed at its time limit."""
    alias = _alias(request)
    if alias is None or request.worker_pid is None:
        return
    reason = results.describe(error)
    timed_out = isinstance(error, TimeLimitExceeded)
    result = (
        AttemptResult(State.PENDING, reason, lost=True)
        if timed_out
        else recovery.worker_lost(reason)
    )

    def job() -> None:
        for call_id, version in _running_in_child(request, alias):
            end = recovery.unless_succeeded(alias, call_id, result)
            # Celery has already reported a task that `revoke(terminate=True)` stopped.
            record(alias, call_id, version, end._replace(reported=request._already_revoked))

    # Celery reports a time limit just before it kills the child.
    background.submit(job, 0.5 if timed_out else 0)


def unknown_task(headers: Any, args: Any) -> None:
    if header := header_in(headers):
        reason = f"NotRegistered: no worker has the task {headers['task']}"
        bounce(header, header.ids(headers["id"], args), reason)


def bounce(header: CallHeader, ids: list[str], reason: str) -> None:
    """Have calls that this worker cannot run sent again, as during a deploy another can."""
    background.submit(partial(_bounce, header, ids, reason), 0)


def _bounce(header: CallHeader, ids: list[str], reason: str) -> None:
    with internal_connection(header.alias) as using:
        calls = DelayedCall.objects.using(using).filter(pk__in=ids, version=header.version)
        bounces = max(calls.values_list("bounces", flat=True), default=0)
        if bounces < MAX_BOUNCES:
            wait = conf().look_ahead + min(recovery.LONGEST_BOUNCE, clock.SECOND << bounces)
            statements.bounce(using, ids=ids, version=header.version, wake_at=clock.now() + wait)
            return
    reject(header.alias, ids, header.version, reason)


def revoked(header: CallHeader, ids: list[str]) -> None:
    """Cancel the calls of a revoked message. If it were only discarded, it would be sent again."""

    def job() -> None:
        with internal_connection(header.alias) as using:
            cancels.by(statements.cancel_id, using, ids=ids)

    background.submit(job, 0)
