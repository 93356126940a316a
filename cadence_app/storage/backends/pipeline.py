"""Lets the database run one statement while Python builds the next."""

from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from threading import get_ident
from typing import Any, Self

from django.db.transaction import TransactionManagementError

from cadence_app.storage.backends import Connection
from cadence_app.storage.inserts import Groups, insert_groups


class Pipeline:
    """Runs statements in order on the caller's connection, so inside the caller's transaction.

    Any other query on that connection first waits for the statement in flight.
    """

    def __init__(self, connection: Connection) -> None:
        self.connection, self._caller = connection, get_ident()
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="cadence-insert")
        self._in_flight: Future[Any] | None = None
        self._savepoints = list(connection.savepoint_ids)
        self._marker_hooks: list[Callable[[], None]] = []

    def __enter__(self) -> Self:
        self.connection.inc_thread_sharing()
        self.connection.execute_wrappers.append(self._wait_then_execute)
        return self

    def __exit__(self, kind: object, *_: object) -> None:
        try:
            self._thread.shutdown()
            if kind is None:
                self.wait()
                self._check_savepoints()
        finally:
            self.connection.execute_wrappers.remove(self._wait_then_execute)
            self.connection.dec_thread_sharing()

    def write(self, groups: Groups, last: bool) -> None:
        insert_groups(self.connection.alias, groups, None if last else self._submit)
        # The input could roll this chunk back with a savepoint of its own. A marker hook reveals
        # that, because Django would discard it too.
        if self.connection.savepoint_ids != self._savepoints:
            self._marker_hooks.append(lambda: None)
            self.connection.on_commit(self._marker_hooks[-1])

    def _submit(self, text: str, params: Sequence[Any]) -> None:
        self.wait()
        # The cursor is opened on the caller's thread. django-tenants sets the schema as one opens,
        # and skips that while another thread is doing so.
        self._in_flight = self._thread.submit(_execute, self.connection.cursor(), text, params)

    def wait(self) -> None:
        """Wait for the statement in flight, and raise its error.

        The error is raised again on each call, because the input might swallow it once.
        """
        if self._in_flight:
            self._in_flight.result()

    def _check_savepoints(self) -> None:
        # Django discards the hooks of a savepoint that is rolled back.
        if not {hook[1] for hook in self.connection.run_on_commit}.issuperset(self._marker_hooks):
            raise TransactionManagementError(
                "The input rolled back an atomic block in which it had yielded, and so undid "
                "other calls too. Nothing was armed. Yield outside the block."
            )

    def _wait_then_execute(self, run: Callable[..., Any], *arguments: Any) -> Any:
        if get_ident() == self._caller:
            self.wait()
        return run(*arguments)


def _execute(cursor: Any, text: str, params: Sequence[Any]) -> None:
    with cursor:
        cursor.execute(text, params)
