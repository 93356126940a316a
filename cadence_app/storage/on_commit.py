"""Work that waits for the caller's transaction to commit.

A call or schedule that is due before the next sweep must be acted on at the commit. One hook for
each transaction collects them, and hands them to the runtime together.
"""

import time
from collections.abc import Callable, Sequence
from typing import Any

from django.db import connections

from cadence_app import runtime
from cadence_app.core import clock
from cadence_app.core.conf import conf

#: The most ids that a hook collects. With more, it asks for a sweep instead.
MAX_IDS = 500

_next_check: dict[str, float] = {}


class CallsHook:
    """The calls that one transaction has armed or moved."""

    def __init__(self, alias: str, registered_in: object = None) -> None:
        self.alias = alias
        #: The connection's list of hooks at the time when this one was added to it.
        self.registered_in = registered_in
        self.due = clock.LATEST
        self.ids: list[str] | None = []

    def add(self, due: int, ids: Sequence[str] | None) -> None:
        self.due = min(self.due, due)
        if ids is None or self.ids is None or len(self.ids) + len(ids) > MAX_IDS:
            self.ids = None
        else:
            self.ids += ids

    def __call__(self) -> None:
        self.registered_in, now = None, time.monotonic()
        # Finding the runtime reads Celery's settings, which is slow. For what is not near, it would
        # only check that sweeps are running, and once a second is enough for that.
        if self.due <= clock.now() + conf().look_ahead or now >= _next_check.get(self.alias, 0):
            _next_check[self.alias] = now + 1
            self.run()

    def run(self) -> None:
        runtime.current().calls_committed(self.alias, self.due, self.ids)


class SchedulesHook(CallsHook):
    """The schedules to which one transaction has given a new next occurrence."""

    def run(self) -> None:
        runtime.current().schedules_committed(self.alias, self.due, self.ids)


def send_calls(alias: str, due: int, ids: Sequence[str] | None) -> None:
    """At the commit, send the calls that are due soon.

    `due` is the earliest due time, and `ids` is None if they are unknown.
    """
    _add(CallsHook, alias, due, ids)


def arm_schedules(alias: str, rows: Sequence[Any]) -> None:
    """At the commit, arm the next occurrence of each of these schedules if it is due soon."""
    if upcoming := {row.id: row.next_at for row in rows if row.next_at}:
        _add(SchedulesHook, alias, min(upcoming.values()), list(upcoming))


def _add(kind: type[CallsHook], alias: str, due: int, ids: Sequence[str] | None) -> None:
    connection: Any = connections[alias]
    if not in_transaction(connection):
        # On MongoDB the write is committed even inside Django's `atomic`.
        if connection.autocommit or connection.in_atomic_block:
            hook = kind(alias)
            hook.add(due, ids)
            hook()
        return
    hooks = vars(connection).setdefault("cadence_hooks", {})
    hook = hooks.get(kind)
    # Django replaces its list of hooks whenever it runs or discards any, and a TestCase runs only
    # the hooks that were added while it was capturing them. Either calls for a new hook.
    in_test_case = _test_case_blocks(connection) > 0
    if hook is None or hook.registered_in is not connection.run_on_commit or in_test_case:
        hook = hooks[kind] = kind(alias, connection.run_on_commit)
        connection.on_commit(hook)
    hook.add(due, ids)


def run(connection: Any, work: Callable[[], None]) -> None:
    """Run `work` at the commit, or at once if there will be none, as under Django's `TestCase`."""
    only_a_test_case = 0 < _test_case_blocks(connection) == len(connection.atomic_blocks)
    if in_transaction(connection) and not (only_a_test_case and connection.vendor != "mongodb"):
        # Django logs a failed hook by its name, and a `partial` has none.
        connection.on_commit(lambda: work(), robust=True)
    else:
        work()


def in_transaction(connection: Any) -> bool:
    """Return whether a transaction is open. On MongoDB, Django's own `atomic` opens none."""
    return bool(getattr(connection, "in_atomic_block_mongo", connection.in_atomic_block))


def _test_case_blocks(connection: Any) -> int:
    """Count the atomic blocks that a `TestCase` has opened, and will never commit."""
    return sum(block._from_testcase for block in connection.atomic_blocks)
