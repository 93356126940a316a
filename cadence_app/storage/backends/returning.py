"""The base of the backends that change rows, resolve a key conflict and report in one statement."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

from django.core.exceptions import EmptyResultSet
from django.db import connections, transaction
from django.db.models.sql import UpdateQuery

from cadence_app.models.states import State
from cadence_app.storage import transitions
from cadence_app.storage.backends import Connection, sql
from cadence_app.storage.backends.sql import Sql, SqlBackend
from cadence_app.storage.compiled import IdText, Row, Update, Values
from cadence_app.storage.inserts import SURVIVOR, Incoming, NewCall, OnConflict, Submit
from cadence_app.storage.selection import Calls, rows_to_update
from cadence_app.storage.transitions import Change


def is_single_call(values: Values) -> bool:
    return len(values["ids"]) == 1 if "ids" in values else "slot" in values


@cache
def _on_conflict(using: str, on_conflict: OnConflict, *returning: Any) -> str:
    """Return the ON CONFLICT clause of an INSERT.

    If it returns any columns, `keep_until` is the last.
    """
    connection = connections[using]
    rule = transitions.replace if on_conflict == "replace" else transitions.keep
    text = " ON CONFLICT (slot, lane) WHERE lane IS NOT NULL AND slot IS NOT NULL"
    text += f" DO UPDATE SET {sql.assignments(connection, rule(Incoming).set).text}"
    if returning:
        text += f" RETURNING {sql.expressions(connection, *returning, transitions.keep_until())[0]}"
    return text


class ReturningBackend(SqlBackend):
    #: A template that takes an UPDATE and a condition. Its query returns numbers that add up to the
    #: count of changed rows that now meet the condition.
    count_changed: str

    @abstractmethod
    def free_rows(self, table: str, where: str, by: str | None) -> str:
        """Return a WHERE clause for the unlocked rows that match.

        With an order `by`, it takes the first rows, as `first_rows` does.
        """

    @abstractmethod
    def select_rows(
        self, connection: Connection, columns: Mapping[str, Sequence[Any]]
    ) -> tuple[str, list[Any]]:
        """Return a SELECT that yields the rows made of these columns, and its parameters."""

    def compile(self, connection: Connection, statement: Update, one_id: bool) -> Sql:
        # PostgreSQL reuses the plan for one id. For a list it would plan each time.
        change = statement.change(one_id)
        sets, where = sql.assignments(connection, change.set), sql.condition(connection, change)
        returning = sql.expressions(connection, *statement.returning)
        name, rows = sql.table(connection), where.text
        limit = ("limit",) * self.limits * statement.limited
        if statement.skip_locked:
            rows = self.free_rows(name, rows, ", ".join(statement.order) if limit else None)
        return Sql(
            f"UPDATE {name} SET {sets.text} WHERE {rows} RETURNING {returning.text}",
            sets.names + where.names + limit + returning.names,
        )

    def update(self, connection: Connection, statement: Update, values: Values) -> list[Row]:
        one = is_single_call(values)
        compiled = statement.compiled(connection, one)
        return self.execute(connection, compiled.text, self.bind(compiled, values), hot=one)

    def delete_finished(self, connection: Connection, before: int, limit: int) -> int:
        name = sql.table(connection)
        rows = self.free_rows(name, "finished_at < %s", "finished_at")
        with connection.cursor() as cursor:
            cursor.execute(f"DELETE FROM {name} WHERE {rows}", [before, *[limit] * self.limits])
            return int(cursor.rowcount)

    def insert(
        self, connection: Connection, new: NewCall, on_conflict: OnConflict | None
    ) -> Row | None:
        tail = _on_conflict(connection.alias, on_conflict, *SURVIVOR) if on_conflict else ""
        text, params = sql.one_row(connection, new, tail)
        rows = self.execute(connection, text, params, hot=True, fetch=bool(tail))
        return rows[0] if rows and rows[0][0] > 1 else None

    def insert_many(
        self,
        connection: Connection,
        calls: Sequence[NewCall],
        on_conflict: OnConflict | None,
        submit: Submit,
    ) -> list[Row]:
        columns = sql.filled_columns(calls)
        select, params = self.select_rows(connection, columns)
        text = f"{sql.insert_into(connection, columns)} {select}"
        returning = ("armings", IdText("slot")) if on_conflict == "keep" else ()
        if on_conflict:
            text += _on_conflict(connection.alias, on_conflict, *returning)
        if submit and not returning:
            submit(text, params)
            return []
        rows = self.execute(connection, text, params, fetch=bool(returning))
        return [row[1:] for row in rows if row[0] > 1]

    def apply(self, change: Change, calls: Calls) -> int:
        return rows_to_update(change, calls).update(**change.set)

    def cancel(self, calls: Calls, now: int) -> int:
        change = transitions.cancel_or_halt(now)
        query: Any = rows_to_update(change, calls).query.chain(UpdateQuery)
        query.add_update_values(change.set)
        query.clear_select_clause()
        try:
            text, params = query.get_compiler(calls.db).as_sql()
        except EmptyResultSet:
            return 0
        counting = self.count_changed.format(text, f"state = '{State.CANCELLED}'")
        connection = connections[calls.db]
        with transaction.mark_for_rollback_on_error(calls.db), connection.cursor() as cursor:
            cursor.execute(counting, params)
            return sum(count for (count,) in cursor)
