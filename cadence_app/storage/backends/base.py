"""What Cadence asks of a database."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, Protocol, TypeVar

from django.db import Error, IntegrityError
from django.db.models import Q

from cadence_app.storage.backends import INTERNAL_SUFFIX, Connection
from cadence_app.storage.backends.rows import Rows
from cadence_app.storage.compiled import Row, Update, Values
from cadence_app.storage.inserts import Groups, NewCall, OnConflict, Submit
from cadence_app.storage.selection import Calls
from cadence_app.storage.transitions import Change

T = TypeVar("T")


class Bulk(Protocol):
    """The transaction of one `delay_many`."""

    def write(self, groups: Groups, last: bool) -> None:
        """Take one chunk. All are stored by the end of the block, or none."""


class Backend(ABC):
    #: SQL for "the column is among these ids", and for a UUID column as text with its dashes.
    in_ids_sql: str
    id_text: str
    #: Arguments for `select_for_update` within `nowait`.
    nowait_options: dict[str, Any] = {}
    rows: Rows

    # Statements.

    @abstractmethod
    def compile(self, connection: Connection, statement: Update, one_id: bool) -> Any:
        """Whatever `update` needs each time. The statement keeps it."""

    @abstractmethod
    def update(self, connection: Connection, statement: Update, values: Values) -> list[Row]:
        """Change each row that matches, atomically, and return its columns as they then are."""

    def update_one(self, connection: Connection, statement: Update, values: Values) -> bool:
        """For a statement about one id that waits for locks."""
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
    def delete_finished(self, connection: Connection, before: int, limit: int) -> int: ...

    # New calls.

    @abstractmethod
    def insert(
        self, connection: Connection, new: NewCall, on_conflict: OnConflict | None
    ) -> Row | None:
        """After a clash over its key, returns `SURVIVOR` and `keep_until`."""

    @abstractmethod
    def insert_many(
        self,
        connection: Connection,
        calls: Sequence[NewCall],
        on_conflict: OnConflict | None,
        submit: Submit,
    ) -> list[Row]:
        """Returns the slot and `keep_until` of each call that was kept."""

    @abstractmethod
    def bulk(self, connection: Connection) -> AbstractContextManager[Bulk]: ...

    def resume_bulk(self, connection: Connection) -> bool:
        """Go on with a bulk whose caller died. Asked again while it answers True."""
        return False

    # Querysets.

    def adapt(self, compiler: Any) -> None:  # noqa: B027
        """Improve on how the ORM would ask about calls."""

    @abstractmethod
    def apply(self, change: Change, calls: Calls) -> int: ...

    @abstractmethod
    def cancel(self, calls: Calls, now: int) -> int:
        """Apply `cancel_or_halt`, and count only the calls that it cancelled."""

    @abstractmethod
    def unblocked(self, using: str) -> Q:
        """No earlier call under the same key is still running."""

    # Transactions.

    @abstractmethod
    def nowait(self, connection: Connection) -> AbstractContextManager[None]:
        """A block that fails rather than wait long for another transaction."""

    def nowait_atomic(self, connection: Connection) -> AbstractContextManager[None]:
        """An `nowait` block that is a transaction on every database."""
        return self.nowait(connection)

    def is_lock_conflict(self, error: Error) -> bool:
        """`nowait_atomic` failed only because another transaction was in the way of some row."""
        return isinstance(error, IntegrityError)

    @abstractmethod
    def atomically(self, connection: Connection, work: Callable[[], T]) -> T:
        """All or none of it, within the caller's transaction if there is one. It waits its turn."""

    def hold_keys(  # noqa: B027
        self, connection: Connection, slots: Sequence[str], wait: bool = True
    ) -> None:
        """Call before making a call wait under a key. Most databases leave it to a unique index."""

    def forget_keys(self, connection: Connection, slots: Sequence[str]) -> None:  # noqa: B027
        """Call when what was known by them is deleted."""

    # Connections.

    @abstractmethod
    def now(self, connection: Connection) -> float:
        """The database's own time, in seconds since the epoch."""

    @abstractmethod
    def holds_calls(self, connection: Connection) -> bool:
        """It has the table, and is not a copy that cannot be written."""

    @abstractmethod
    def internal_options(self, options: dict[str, Any]) -> dict[str, Any]:
        """OPTIONS for a worker's own connection."""

    def new_internal_connection(self, original: Connection) -> Connection:
        options = self.internal_options(original.settings_dict["OPTIONS"])
        own = {"OPTIONS": options, "AUTOCOMMIT": True, "CONN_MAX_AGE": None}
        return type(original)(original.settings_dict | own, original.alias + INTERNAL_SUFFIX)

    def errors(self) -> AbstractContextManager[None]:
        """A block that raises only Django's database errors, and not the driver's."""
        return nullcontext()

    def finish_schema(self, connection: Connection) -> None:  # noqa: B027
        """After `migrate`, which in a project's tests may make the tables with no migration."""

    def mistakes(self, connection: Connection) -> Iterator[tuple[str, str]]:
        """What the server or the connection lacks, each with its fix."""
        return iter(())
