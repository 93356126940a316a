"""Every cancel goes through here, so that its outcome is emitted once it is committed."""

from collections.abc import Iterator
from functools import partial
from typing import Any

from django.db import connections

from cadence_app.core import clock, events
from cadence_app.models.states import State
from cadence_app.storage import on_commit, statements
from cadence_app.storage.backends import get_backend, project_alias
from cadence_app.storage.compiled import Row, Update
from cadence_app.storage.selection import Calls, whole_table

KIND = State.CANCELLED.value
PAGE = 50_000


def by(statement: Update, using: str, **which: Any) -> list[str]:
    """Run a cancel statement, and return the state that each unfinished call is left in."""
    rows = statement(using, now=clock.now(), **which)
    if events.has_listeners(KIND) and (cancelled := [row for row in rows if row[-1] == KIND]):
        on_commit.run(
            connections[using], partial(events.ended, KIND, project_alias(using), cancelled, None)
        )
    return [row[-1] for row in rows]


def if_waiting(using: str, call_id: str) -> bool:
    if events.has_listeners(KIND):
        return bool(by(statements.cancel_waiting, using, ids=[call_id]))
    return statements.cancel_waiting.on(using, call_id, now=clock.now())


def every(calls: Calls) -> int:
    """Cancel a queryset's waiting calls and count them, and halt its running ones.

    There may be more calls than fit in memory, so their outcomes are emitted by finding them again
    by their `finished_at`.
    """
    connection, now = connections[calls.db], clock.now()
    if not events.has_listeners(KIND):
        return get_backend(connection).cancel(calls, now)
    cancelled = whole_table(calls).filter(finished_at=now, state=KIND)
    # If a test has stopped the clock, earlier cancels have the same instant.
    earlier = set(cancelled.values_list("pk", flat=True))
    if count := get_backend(connection).cancel(calls, now):
        on_commit.run(
            connection, lambda: events.ended(KIND, calls.db, _event_rows(cancelled, earlier), None)
        )
    return count


def _event_rows(calls: Calls, exclude: set[Any]) -> Iterator[Row]:
    """Yield the calls' event columns, a page at a time.

    No cursor may stay open, because receivers use the connection in between.
    """
    rows = rest = calls.order_by("pk").values_list("pk", "task", "due_at", "attempt")
    while page := list(rest[:PAGE]):
        for pk, task, due_at, attempt in page:
            if pk not in exclude:
                yield str(pk), task, clock.instant(due_at), attempt
        rest = rows.filter(pk__gt=page[-1][0]) if len(page) == PAGE else rows.none()
