"""Runs a target's `on_commit` callbacks, though the test's transaction never commits.

They run when they would in a worker: at once, or as the target's own outermost `atomic` ends.
"""

import logging
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest.mock import patch

from django.db import connections
from django.db.transaction import Atomic

from cadence_app.storage.on_commit import CallsHook

log = logging.getLogger(__name__)


class Callbacks:
    """The `on_commit` callbacks that a connection is given from now on."""

    def __init__(self, connection: Any) -> None:
        self.connection, self._register = connection, connection.on_commit
        self._depth, self._earlier = len(connection.atomic_blocks), len(connection.run_on_commit)

    def on_commit(self, func: Callable[[], object], robust: bool = False) -> None:
        self._register(func, robust)
        self.run()

    def run(self) -> None:
        connection = self.connection
        if len(connection.atomic_blocks) > self._depth or connection.needs_rollback:
            return
        hooks = connection.run_on_commit[self._earlier :]
        del connection.run_on_commit[self._earlier :]
        for _, callback, robust in hooks:
            if isinstance(callback, CallsHook):
                continue  # It would only send what the timeline's next sweep sends.
            try:
                callback()
            except Exception:
                if not robust:
                    raise
                log.exception("The on_commit callback %r raised.", callback)


@contextmanager
def as_in_a_worker() -> Iterator[None]:
    opened = connections.all(initialized_only=True)
    held = [Callbacks(connection) for connection in opened if connection.in_atomic_block]
    leave = Atomic.__exit__

    def leave_and_run(block: Atomic, *error: Any) -> None:
        leave(block, *error)
        for each in held:
            if each.connection is connections[block.using or "default"]:
                each.run()

    with ExitStack() as stack:
        for each in held:
            stack.enter_context(patch.object(each.connection, "on_commit", each.on_commit))
        if held:
            stack.enter_context(patch.object(Atomic, "__exit__", leave_and_run))
        yield
