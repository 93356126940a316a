"""What each way of leaving a task means for its call."""

import traceback
from collections.abc import Mapping
from datetime import datetime
from typing import Any

from celery import Task
from celery.exceptions import Ignore, Reject, Retry
from celery.utils.time import maybe_iso8601, maybe_make_aware

from cadence_app.celeryapp import payload, registry
from cadence_app.core import clock
from cadence_app.core.errors import InvalidCall, Refused
from cadence_app.models import State
from cadence_app.storage.attempts import AttemptResult

#: The functions that Celery's tracer calls once the task has returned. It reports an error in them
#: exactly as it does the task's own, with no signal or state that tells the two apart.
AFTER_SUCCESS = ("mark_as_done", "_dispatch_callbacks_and_chain")


def describe(error: BaseException) -> str:
    text = traceback.TracebackException.from_exception(error, limit=0, lookup_lines=False)
    return f"{type(error).__name__}: {text}".removesuffix(": ")


def failure(error: BaseException, state: State = State.PENDING) -> AttemptResult:
    if isinstance(error, Refused):
        return AttemptResult(State.REFUSED, str(error.reason), error=error)
    return AttemptResult(
        state, describe(error), "".join(traceback.format_exception(error)), error=error
    )


def of_error(error: BaseException, celery_decides: bool) -> AttemptResult | None:
    """Return what an exception means for the call, or None if it means success.

    If `celery_decides`, the task's own retry policy has already declined to retry.
    """
    if isinstance(error, Ignore) and not isinstance(error, Refused):
        return None  # That is also how `replace()` leaves a task.
    if isinstance(error, Reject):
        return failure(error, State.PENDING if error.requeue else State.FAILED)
    if any(at.name in AFTER_SUCCESS for at in traceback.extract_tb(error.__traceback__, limit=2)):
        return failure(error, State.DONE)  # The work is done; only its result is lost.
    final = celery_decides and isinstance(error, Exception)
    return failure(error, State.FAILED if final else State.PENDING)


def _instant(task: Task, when: float | datetime | str) -> int:
    """Read a time as Celery does: seconds from now, or a datetime, which may be in ISO 8601."""
    if isinstance(when, str | datetime):
        return min(
            clock.instant(maybe_make_aware(maybe_iso8601(when), task.app.timezone)), clock.LATEST
        )
    return min(clock.now() + int(when * clock.SECOND), clock.LATEST)


def of_retry(task: Task, retry: Retry, changed: Mapping[str, Any]) -> AttemptResult:
    """Return what the task's `retry()` asks for. `changed` are the options that it was given."""
    signature, options = retry.sig, retry.sig.options
    due = _instant(task, options["countdown"] or options["eta"] or 0)
    columns: dict[str, Any] = {"retries": options["retries"]}
    if (expires := changed.get("expires")) is not None:
        columns["retry_expires_at"] = _instant(task, expires)
    try:
        if not registry.batch_size(task):
            args, kwargs = signature.args, signature.kwargs
            text = payload.encoder(task)(args, kwargs)
            shape = registry.shape(len(args), *kwargs)
            columns |= {"payload": text, "size": len(text), "shape": shape}
        overrides = payload.encode_options({**changed, "expires": None})
    except InvalidCall as error:
        return failure(error, State.FAILED)._replace(error=retry)
    result = failure(retry.exc) if retry.exc else AttemptResult(State.PENDING, "Retry")
    return result._replace(state=State.PENDING, due=due, columns=columns, options=overrides)
