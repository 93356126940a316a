"""What Cadence asks of a database."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, Protocol
from uuid import UUID

from django.db import Error, IntegrityError
from django.db.models import Q

from cadence_app.core import clock
from cadence_app.core.conf import conf
from cadence_app.storage.backends import INTERNAL_SUFFIX, Connection, project_alias
from cadence_app.storage.backends.rows import Rows
from cadence_app.storage.compiled import Row, Select, Update, Values
from cadence_app.storage.inserts import Groups, NewCall, OnConflict, Submit
from cadence_app.storage.selection import Calls
from cadence_app.storage.transitions import Change


def answer_timeout() -> int:
    """Return the seconds for which an internal connection waits for the answer to a statement.

    By default that leaves time to reconnect and renew a lease before it runs out.
    """
    return max(10, conf().lease // 2 // clock.SECOND)


class Bulk(Protocol):
    """The transaction of one `delay_many`."""

    def write(self, groups: Groups, last: bool) -> None:
        """Write one chunk. By the end of the block, all chunks are stored or none is."""


class Backend(ABC):
    #: SQL templates that test whether a column is in a list of ids, and that show a UUID column as
    #: text with its dashes.
    in_ids_sql: str
    id_text: str
    #: Arguments for `select_for_update` within `nowait`.
    nowait_options: dict[str, Any] = {}
    rows: Rows

    # Statements.

    @abstractmethod
    def compile(self, connection: Connection, statement: Update, one_id: bool) -> Any:
        """Return whatever `update` needs to run the statement, which caches the result."""

    @abstractmethod
    def update(self, connection: Connection, statement: Update, values: Values) -> list[Row]:
        """Change each row that matches, atomically, and return its columns as they then are."""

    def update_one(self, connection: Connection, statement: Update, values: Values) -> bool:
        """Run a statement on one id, waiting for locks, and return whether the row changed."""
        return bool(self.update(connection, statement, values))

    def update_after(
        self,
        connection: Connection,
        statement: Update,
        values: Values,
        first: Update,
        given: Values,
    ) -> tuple[list[Row], int | None]:
        count = len(self.update(connection, first, given))
        return self.update(connection, statement, values), count

    @abstractmethod
    def compile_select(self, connection: Connection, statement: Select, where: Q) -> Any:
        """Return whatever `select` needs to run the query."""

    @abstractmethod
    def select(self, connection: Connection, compiled: Any, values: Values) -> list[Row]: ...

    @abstractmethod
    def delete_finished(self, connection: Connection, before: int, limit: int) -> int: ...

    # New calls.

    @abstractmethod
    def insert(
        self, connection: Connection, new: NewCall, on_conflict: OnConflict | None
    ) -> Row | None:
        """Insert one call.

        After a conflict over its key, return the `SURVIVOR` columns and `keep_until` of the call
        that survives.
        """

    @abstractmethod
    def insert_many(
        self,
        connection: Connection,
        calls: Sequence[NewCall],
        on_conflict: OnConflict | None,
        submit: Submit,
    ) -> list[Row]:
        """Insert calls, and return the slot and `keep_until` of each waiting call that was kept."""

    @abstractmethod
    def bulk(self, connection: Connection) -> AbstractContextManager[Bulk]: ...

    def resume_bulk(self, connection: Connection) -> bool:
        """Continue a bulk insert whose caller died. Return True to be called again."""
        return False

    # Querysets.

    def adapt(self, compiler: Any) -> None:  # noqa: B027
        """Adjust the compiler where the ORM's own query would be slow on this database."""

    @abstractmethod
    def apply(self, change: Change, calls: Calls) -> int: ...

    @abstractmethod
    def cancel(self, calls: Calls, now: int) -> int:
        """Apply `cancel_or_halt`, and count only the calls that it cancelled."""

    @abstractmethod
    def unblocked(self, using: str) -> Q:
        """Return the condition that no earlier call under the same key is still running."""

    # Transactions.

    @abstractmethod
    def nowait(self, connection: Connection) -> AbstractContextManager[None]:
        """Return a block that fails rather than wait long for another transaction."""

    def nowait_atomic(self, connection: Connection) -> AbstractContextManager[None]:
        """Return a `nowait` block that is a transaction on every database."""
        return self.nowait(connection)

    def is_lock_conflict(self, error: Error) -> bool:
        """Return whether `nowait_atomic` failed only because another transaction held a row."""
        return isinstance(error, IntegrityError)

    @abstractmethod
    def atomically[T](self, connection: Connection, work: Callable[[], T]) -> T:
        """Run `work` atomically, within the caller's transaction if there is one.

        It waits for other transactions.
        """

    def hold_keys(  # noqa: B027
        self, connection: Connection, slots: Sequence[str], wait: bool = True
    ) -> None:
        """Lock the keys before a call is made to wait under them.

        Most databases leave this to a unique index.
        """

    def forget_keys(self, connection: Connection, slots: Sequence[str]) -> None:  # noqa: B027
        """Delete the locks of keys whose calls or schedules have been deleted."""

    # Connections.

    @abstractmethod
    def now(self, connection: Connection) -> float:
        """Return the database's own time, in seconds since the epoch."""

    @abstractmethod
    def holds_calls(self, connection: Connection) -> bool:
        """Return whether the database has the table of calls, and is not a read-only copy."""

    def origin(self, connection: Connection) -> str:
        """Return the connection's alias or, on a replica that accepts writes, its primary's."""
        return project_alias(connection.alias)

    @abstractmethod
    def internal_options(self, options: dict[str, Any]) -> dict[str, Any]:
        """Return the OPTIONS for a worker's internal connection."""

    def new_internal_connection(self, original: Connection) -> Connection:
        options = self.internal_options(original.settings_dict["OPTIONS"])
        own = {"OPTIONS": options, "AUTOCOMMIT": True, "CONN_MAX_AGE": None}
        return type(original)(original.settings_dict | own, original.alias + INTERNAL_SUFFIX)

    def watch(self, connection: Connection) -> AbstractContextManager[None]:
        """Return an `errors` block in which an internal connection keeps to `answer_timeout`.

        Most drivers take that limit as an option.
        """
        return self.errors()

    def unforeseen(self, row_id: UUID) -> Any:
        """Return an id as the end of a range that the planner is to take for a narrow one."""
        return row_id

    def disconnect(self, connection: Connection) -> None:
        """Close an internal connection that will not be used again."""
        connection.close()

    def errors(self) -> AbstractContextManager[None]:
        """Return a block that raises only Django's database errors, and not the driver's."""
        return nullcontext()

    def finish_schema(self, connection: Connection) -> None:  # noqa: B027
        """Complete the schema after `migrate`.

        A project's tests may create the tables without running any migration.
        """

    def mistakes(self, connection: Connection) -> Iterator[tuple[str, str]]:
        """Yield each thing that the server or the connection lacks, together with its fix."""
        return iter(())
