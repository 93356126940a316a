"""What Cadence asks of a database, on MySQL and MariaDB."""

from collections.abc import Iterator, Sequence
from importlib import import_module
from itertools import batched
from typing import Any

from django.core.exceptions import ImproperlyConfigured
from django.db import Error, transaction

from cadence_app.models.states import Lane
from cadence_app.storage import transitions
from cadence_app.storage.backends import Connection, sql
from cadence_app.storage.backends.base import answer_timeout
from cadence_app.storage.backends.find_then_update import ON_CONFLICT, FindThenUpdateBackend
from cadence_app.storage.backends.mysql import bulk, keylocks, origin, querysets
from cadence_app.storage.backends.mysql.steps import BY_ID, IDS, steps_of
from cadence_app.storage.backends.mysql.transactions import ensure_transaction
from cadence_app.storage.backends.rows import MySQLRows
from cadence_app.storage.backends.sql import Sql, SqlBackend
from cadence_app.storage.compiled import Row, Update, Values
from cadence_app.storage.inserts import NewCall, OnConflict, Submit
from cadence_app.storage.selection import Calls
from cadence_app.storage.transitions import Change

#: The error codes for a failed NOWAIT on MariaDB and on MySQL, and for a deadlock.
LOCK_CONFLICTS = (1205, 3572, 1213)
ISOLATION = (
    "Calls need MySQL's READ COMMITTED, which is Django's default.",
    'Remove "isolation_level" from the OPTIONS of the database.',
)


class MySQL(FindThenUpdateBackend, SqlBackend):
    in_ids_sql = "{} IN %s"
    id_text = "INSERT(INSERT(INSERT(INSERT({}, 21, 0, '-'), 17, 0, '-'), 13, 0, '-'), 9, 0, '-')"
    clock = "TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(6)) / 1e6"
    # A reader of Aurora sets only the second.
    is_replica = " OR ".join(
        f"CAST(@@{name} AS CHAR) NOT IN ('0', 'OFF')" for name in ("read_only", "innodb_read_only")
    )
    nowait_options = {"nowait": True}
    rows = MySQLRows()

    def ids(self, ids: Sequence[str]) -> tuple[str, ...]:
        return tuple(each.replace("-", "") for each in ids)

    def _run(self, connection: Connection, statement: Sql, values: Values) -> list[Row]:
        return self.execute(connection, statement.text, self.bind(statement, values))

    # Statements.

    def compile(self, connection: Connection, statement: Update, one_id: bool) -> Any:
        return steps_of(connection, statement)

    def update(self, connection: Connection, statement: Update, values: Values) -> list[Row]:
        # Such a statement never waits, or its caller already holds the keys.
        if statement.skip_locked or "slots" in values:
            return super().update(connection, statement, values)
        slots = [values["slot"]] if "slot" in values else self._slots(connection, values["ids"])
        with ensure_transaction(connection):
            keylocks.hold_if_known(self, connection, slots)
            return super().update(connection, statement, values)

    def update_one(self, connection: Connection, statement: Update, values: Values) -> bool:
        if not connection.get_autocommit():
            keylocks.hold_if_known(self, connection, self._slots(connection, values["ids"]))
        write = statement.compiled(connection).write_alone
        with (
            transaction.mark_for_rollback_on_error(connection.alias),
            connection.cursor() as cursor,
        ):
            cursor.execute(write.text, self.bind(write, values))
            return bool(cursor.rowcount)

    def _slots(self, connection: Connection, ids: Sequence[str]) -> list[str | None]:
        find = f"SELECT slot FROM {sql.table(connection)} WHERE _id IN %s"
        some = (self.execute(connection, find, [self.ids(each)]) for each in batched(ids, IDS))
        return [slot for rows in some for (slot,) in rows]

    def update_after(
        self,
        connection: Connection,
        statement: Update,
        values: Values,
        first: Update,
        given: Values,
    ) -> tuple[list[Row], int | None]:
        with ensure_transaction(connection):
            return super().update_after(connection, statement, values, first, given)

    def candidates(
        self, connection: Connection, statement: Update, values: Values, skip: int, limit: int
    ) -> list[str]:
        find, values = statement.compiled(connection).find, {**values, "skip": skip, "limit": limit}
        if "slots" not in values:
            return [row[0] for row in self._run(connection, find, values)]
        some = ({**values, "slots": slots} for slots in batched(values["slots"], IDS))
        return [row[0] for each in some for row in self._run(connection, find, each)]

    def change(
        self, connection: Connection, statement: Update, values: Values, ids: Sequence[str]
    ) -> list[Row]:
        if not ids:
            return []
        steps, rows = statement.compiled(connection), []
        with ensure_transaction(connection):
            for some in batched(sorted(ids), IDS):
                if locked := self._run(connection, steps.lock, {**values, "ids": some}):
                    self._run(connection, steps.write, {**values, "ids": [r[0] for r in locked]})
                    rows += [row[1:] for row in locked]
        return rows

    def delete_finished(self, connection: Connection, before: int, limit: int) -> int:
        name, count = sql.table(connection), 0
        find = f"SELECT _id FROM {name} WHERE finished_at < %s ORDER BY finished_at LIMIT %s"
        lock = f"SELECT _id, slot FROM {name} {BY_ID} WHERE _id IN %s AND finished_at < %s"
        lock += " FOR UPDATE SKIP LOCKED"
        for found in batched(self.execute(connection, find, [before, limit]), IDS):
            with ensure_transaction(connection):
                ids = tuple(row[0] for row in found)
                if rows := self.execute(connection, lock, [ids, before]):
                    delete = f"DELETE {name} FROM {name} {BY_ID} WHERE _id IN %s"
                    self.execute(connection, delete, [tuple(row[0] for row in rows)])
                    keylocks.forget(self, connection, {slot for _, slot in rows if slot})
            count += len(rows)
        return count

    # New calls.

    def hold_keys(self, connection: Any, slots: Sequence[str], wait: bool = True) -> None:
        connection.ensure_connection()
        if connection.isolation_level != "read committed":
            # An old snapshot could hide the call that waits under the key.
            raise ImproperlyConfigured(" ".join(ISOLATION))
        keylocks.hold(self, connection, self.ids(slots), wait)

    def forget_keys(self, connection: Connection, slots: Sequence[str]) -> None:
        keylocks.forget(self, connection, slots)

    def is_lock_conflict(self, error: Error) -> bool:
        return any(code in LOCK_CONFLICTS for code in error.args[:1]) or super().is_lock_conflict(
            error
        )

    def insert(
        self, connection: Connection, new: NewCall, on_conflict: OnConflict | None
    ) -> Row | None:
        if on_conflict is None:
            self.execute(connection, *sql.one_row(connection, new))
            return None
        with ensure_transaction(connection):
            self.hold_keys(connection, [new["slot"]])
            for survivor in FindThenUpdateBackend.update(
                self, connection, ON_CONFLICT[on_conflict], new
            ):
                return survivor
            return self.insert(connection, new, None)

    def add(self, connection: Connection, calls: Sequence[NewCall], submit: Submit) -> None:
        bulk.add(self, connection, calls, submit)

    def add_or_replace(
        self, connection: Connection, calls: Sequence[NewCall], submit: Submit
    ) -> None:
        bulk.add_or_replace(self, connection, calls, submit)

    # Querysets.

    def apply(self, change: Change, calls: Calls) -> int:
        return len(querysets.apply(self, change, calls))

    def cancel(self, calls: Calls, now: int) -> int:
        lanes = querysets.apply(self, transitions.cancel_or_halt(now), calls)
        return len(lanes) - lanes.count(Lane.RUNNING)

    # Connections.

    def origin(self, connection: Connection) -> str:
        return origin.read(self, connection)

    def internal_options(self, options: dict[str, Any]) -> dict[str, Any]:
        limits = dict.fromkeys(["read_timeout", "write_timeout"], answer_timeout())
        return {"connect_timeout": 5, **limits} | options

    def finish_schema(self, connection: Connection) -> None:
        tables = connection.introspection.table_names()
        if sql.table(connection).strip("`") in tables and keylocks.TABLE not in tables:
            with connection.schema_editor() as editor:
                for name in ("0002_mysql_and_mongodb", "0003_schedules"):
                    import_module(f"cadence_app.migrations.{name}").adapt_mysql(editor)
        if origin.TABLE in tables and self.holds_calls(connection):
            origin.record(self, connection)

    def mistakes(self, connection: Any) -> Iterator[tuple[str, str]]:
        # These are the first versions with both SKIP LOCKED and a JSON_TABLE that reads null.
        least = (10, 6) if connection.mysql_is_mariadb else (8, 0, 21)
        if connection.mysql_version < least:
            version = ".".join(map(str, least))
            yield f"Calls need {connection.display_name} {version} or later.", "Upgrade the server."
        if connection.isolation_level != "read committed":
            yield ISOLATION
