"""What only a worker's main process sees: lost children, unknown tasks and revoked messages.

It also renews its children's leases, since a task that keeps the GIL starves the child's own
thread. All of it is written by the keeper, so that the worker's event loop never waits.
"""

import time
from contextlib import suppress
from functools import partial
from typing import Any

from celery.exceptions import TimeLimitExceeded
from celery.worker import state
from celery.worker.request import Request

from cadence_app.celeryapp import call_header
from cadence_app.celeryapp.call_header import CallHeader
from cadence_app.core import clock
from cadence_app.core.conf import conf
from cadence_app.dispatch import recovery
from cadence_app.dispatch.send import reject
from cadence_app.models import DelayedCall, State
from cadence_app.storage import cancels, statements, transitions
from cadence_app.storage.attempts import AttemptResult
from cadence_app.storage.connection import internal_connection
from cadence_app.worker import results
from cadence_app.worker.background import background
from cadence_app.worker.failures import record
from cadence_app.worker.leases import process_prefix

#: With the waits between them, about a quarter of an hour: time for a deploy to finish.
MAX_BOUNCES = 20
LONGEST_BOUNCE = 60 * clock.SECOND


def header_in(headers: Any) -> CallHeader | None:
    with suppress(TypeError, ValueError):
        return call_header.read(headers.get(call_header.NAME))
    return None


def _running_in_child(request: Request, given: CallHeader) -> list[tuple[str, int]]:
    """The id and version of each of the request's calls that its child has started."""
    with internal_connection(given.alias) as using:
        calls = DelayedCall.objects.using(using).filter(
            transitions.IS_RUNNING,
            pk__in=given.ids(request.id, request.args),
            worker__startswith=process_prefix(request.worker_pid),
        )
        return [(str(pk), version) for pk, version in calls.values_list("pk", "version")]


def renew_children() -> None:
    settings = conf()
    heartbeat = settings.heartbeat / clock.SECOND
    requests: list[Request] = []
    with suppress(RuntimeError):  # The set changed meanwhile: short tasks, which need no renewal.
        requests = list(state.active_requests)
    for request in requests:
        given = header_in(request.request_dict)
        slow = request.time_start and request.time_start < time.time() - heartbeat / 2
        if given and slow and (rows := _running_in_child(request, given)):
            with internal_connection(given.alias) as using:
                ids, lease_end = [call_id for call_id, _ in rows], clock.now() + settings.lease
                statements.renew(using, lease_end=lease_end, ids=ids, version=rows[0][1])
    background.submit(renew_children, heartbeat)


def child_lost(request: Request, error: BaseException) -> None:
    """The child died, or was killed at its time limit, so it cannot record anything."""
    given = header_in(request.request_dict)
    if given is None or request.worker_pid is None:
        return
    reason = results.describe(error)
    timed_out = isinstance(error, TimeLimitExceeded)
    ending = AttemptResult(State.PENDING, reason) if timed_out else recovery.worker_lost(reason)

    def job() -> None:
        for call_id, version in _running_in_child(request, given):
            record(given.alias, call_id, version, ending)

    # Celery reports a time limit just before it kills the child.
    background.submit(job, 0.5 if timed_out else 0)


def unknown_task(headers: Any, args: Any) -> None:
    if given := header_in(headers):
        reason = f"NotRegistered: no worker has the task {headers['task']}"
        bounce(given, given.ids(headers["id"], args), reason)


def bounce(given: CallHeader, ids: list[str], reason: str) -> None:
    """This worker cannot run the calls. During a deploy another can, so they go out again."""
    background.submit(partial(_bounce, given, ids, reason), 0)


def _bounce(given: CallHeader, ids: list[str], reason: str) -> None:
    with internal_connection(given.alias) as using:
        calls = DelayedCall.objects.using(using).filter(pk__in=ids, version=given.version)
        bounces = max(calls.values_list("bounces", flat=True), default=0)
        if bounces < MAX_BOUNCES:
            wait = conf().look_ahead + min(LONGEST_BOUNCE, clock.SECOND << bounces)
            statements.bounce(using, ids=ids, version=given.version, wake_at=clock.now() + wait)
            return
    reject(given.alias, ids, given.version, reason)


def revoked(given: CallHeader, ids: list[str]) -> None:
    """Celery's `revoke()` discards the message, which would only be sent again. So it cancels."""

    def job() -> None:
        with internal_connection(given.alias) as using:
            cancels.by(statements.cancel_id, using, ids=ids)

    background.submit(job, 0)
