"""Reports each outcome once, in a log line and by a signal.

Neither holds the call's arguments. Reasons are quoted, so that a log line stays one line.
"""

import logging
import os
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from contextvars import ContextVar
from datetime import timedelta
from functools import cache
from typing import Any
from uuid import UUID

from django.db import connections

from cadence_app.core import clock
from cadence_app.signals import BY_KIND, Outcome

log = logging.getLogger("cadence_app.calls")

LEVELS = dict.fromkeys(BY_KIND, logging.INFO) | {
    "retrying": logging.WARNING,
    "dropped": logging.WARNING,
    "failed": logging.ERROR,
}

#: True on the thread that renews leases. Its signals are sent from another thread, because a slow
#: receiver must not delay a renewal.
send_in_background: ContextVar[bool] = ContextVar("cadence_hurried", default=False)


def has_listeners(kind: str) -> bool:
    return bool(BY_KIND[kind].receivers) or log.isEnabledFor(LEVELS[kind])


def outcome(kind: str, using: str, row: tuple[Any, ...], **more: Any) -> Outcome:
    """Return the outcome for a row that begins with `statements.EVENT_COLUMNS`."""
    call_id, task, due, attempt = row[:4]
    due_at = clock.to_datetime(due)
    return Outcome(
        kind=kind, id=UUID(call_id), task=task, using=using, due_at=due_at, attempt=attempt, **more
    )


def dropped(using: str, rows: Iterable[tuple[Any, ...]], now: int) -> None:
    for row in rows:
        emit(outcome("dropped", using, row, lateness=clock.to_timedelta(now - row[2])))


def ended(kind: str, using: str, rows: Iterable[tuple[Any, ...]], reason: str | None) -> None:
    """Emit an outcome for each call that ended while it waited, or as it was stored."""
    for row in rows:
        emit(outcome(kind, using, row, reason=reason))


def emit(event: Outcome, level: int | None = None, traceback: str | None = None) -> None:
    if log.isEnabledFor(level := level or LEVELS[event.kind]):
        parts = event.kind.capitalize(), event.task, event.id, _details(event)
        trace = f"\n{traceback}" if traceback else ""
        log.log(level, "%s %s[%s]%s%s", *parts, trace, extra={"cadence": _fields(event)})
    if not BY_KIND[event.kind].receivers:
        return
    if send_in_background.get():
        with suppress(RuntimeError):  # The process is ending, and has no lease left to renew.
            _signal_executor(os.getpid()).submit(_send_and_close_connections, event)
            return
    _send(event)


def _details(event: Outcome) -> str:
    parts = []
    if event.duration is not None:
        parts.append(f"attempt {event.attempt} took {_seconds(event.duration):.3f} s")
    elif event.lateness is not None:
        parts.append(f"{_seconds(event.lateness):.3f} s late, past its overdue or expires")
    if event.retry_at:
        wait = max(0, clock.instant(event.retry_at) - clock.now()) / clock.SECOND
        parts.append(f"the next is in {wait:.0f} s")
    text = ": ".join(filter(None, [", ".join(parts), event.reason and repr(event.reason)]))
    return text and f": {text}"


def _seconds(span: timedelta | None) -> float | None:
    return None if span is None else span.total_seconds()


def _fields(event: Outcome) -> dict[str, Any]:
    """Return the outcome as values that any JSON formatter can write."""
    return {
        "outcome": event.kind,
        "id": str(event.id),
        "task": event.task,
        "using": event.using,
        "due_at": event.due_at.isoformat(),
        "attempt": event.attempt,
        "lateness": _seconds(event.lateness),
        "duration": _seconds(event.duration),
        "reason": event.reason,
        "retry_at": event.retry_at and event.retry_at.isoformat(),
    }


def _send(event: Outcome) -> None:
    try:
        BY_KIND[event.kind].send_robust(Outcome, outcome=event)
    except Exception:  # Django itself raises as it logs the failure of a receiver that has no name.
        log.exception("A receiver of call_%s failed.", event.kind)


def _send_and_close_connections(event: Outcome) -> None:
    _send(event)
    connections.close_all()


@cache
def _signal_executor(pid: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(1, thread_name_prefix="cadence-signals")
