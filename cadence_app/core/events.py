"""Tells of each outcome once: in a log line, and by a signal.

Arguments stay out of both. Reasons are quoted, so that a line stays one line.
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

#: Set on a thread that renews leases, which a slow receiver must not hold up.
hurried: ContextVar[bool] = ContextVar("cadence_hurried", default=False)


def has_listeners(kind: str) -> bool:
    return bool(BY_KIND[kind].receivers) or log.isEnabledFor(LEVELS[kind])


def outcome(kind: str, using: str, row: tuple[Any, ...], **more: Any) -> Outcome:
    """`row` begins with the columns of `statements.ABOUT`."""
    call_id, task, due, attempt = row[:4]
    due_at = clock.to_datetime(due)
    return Outcome(
        kind=kind, id=UUID(call_id), task=task, using=using, due_at=due_at, attempt=attempt, **more
    )


def dropped(using: str, rows: Iterable[tuple[Any, ...]], now: int) -> None:
    for row in rows:
        emit(outcome("dropped", using, row, lateness=clock.to_timedelta(now - row[2])))


def ended(kind: str, using: str, rows: Iterable[tuple[Any, ...]], reason: str | None) -> None:
    """Calls that ended while they waited, or as they were stored."""
    for row in rows:
        emit(outcome(kind, using, row, reason=reason))


def emit(what: Outcome, level: int | None = None, traceback: str | None = None) -> None:
    if log.isEnabledFor(level := level or LEVELS[what.kind]):
        parts = what.kind.capitalize(), what.task, what.id, _details(what)
        trace = f"\n{traceback}" if traceback else ""
        log.log(level, "%s %s[%s]%s%s", *parts, trace, extra={"cadence": _fields(what)})
    if not BY_KIND[what.kind].receivers:
        return
    if hurried.get():
        with suppress(RuntimeError):  # The process is ending, and has no lease left to renew.
            _aside(os.getpid()).submit(_send_and_hang_up, what)
            return
    _send(what)


def _details(what: Outcome) -> str:
    said = []
    if what.duration is not None:
        said.append(f"attempt {what.attempt} took {_seconds(what.duration):.3f} s")
    elif what.lateness is not None:
        said.append(f"{_seconds(what.lateness):.3f} s late, past its overdue or expires")
    if what.retry_at:
        wait = max(0, clock.instant(what.retry_at) - clock.now()) / clock.SECOND
        said.append(f"the next is in {wait:.0f} s")
    text = ": ".join(filter(None, [", ".join(said), what.reason and repr(what.reason)]))
    return text and f": {text}"


def _seconds(span: timedelta | None) -> float | None:
    return None if span is None else span.total_seconds()


def _fields(what: Outcome) -> dict[str, Any]:
    """Values that any JSON formatter can write."""
    return {
        "outcome": what.kind,
        "id": str(what.id),
        "task": what.task,
        "using": what.using,
        "due_at": what.due_at.isoformat(),
        "attempt": what.attempt,
        "lateness": _seconds(what.lateness),
        "duration": _seconds(what.duration),
        "reason": what.reason,
        "retry_at": what.retry_at and what.retry_at.isoformat(),
    }


def _send(what: Outcome) -> None:
    try:
        BY_KIND[what.kind].send_robust(Outcome, outcome=what)
    except Exception:  # Django fails as it logs the failure of a receiver that has no name.
        log.exception("A receiver of call_%s failed.", what.kind)


def _send_and_hang_up(what: Outcome) -> None:
    _send(what)
    connections.close_all()


@cache
def _aside(pid: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(1, thread_name_prefix="cadence-signals")
