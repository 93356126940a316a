"""Reads and writes rows by their ids, without the ORM, whose cost per row exceeds the SQL's.

Ids come and go as 32 hex digits.
"""

import json
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

from django.db import connections

from cadence_app.storage.backends import Connection, get_backend
from cadence_app.storage.compiled import Row
from cadence_app.storage.inserts import is_constant

UUIDS = frozenset({"id", "slot", "last_id"})


def column(name: str) -> str:
    return "_id" if name == "id" else name


class Rows(ABC):
    @abstractmethod
    def read(
        self,
        connection: Connection,
        table: str,
        names: tuple[str, ...],
        ids: Sequence[str],
        by: str = "id",
    ) -> list[Row]:
        """Return the rows with these ids. By "slot", return the waiting and running calls."""

    @abstractmethod
    def lock(
        self,
        connection: Connection,
        table: str,
        names: tuple[str, ...],
        ids: Sequence[str],
        wait: bool,
    ) -> list[Row]:
        """Lock the rows and return them as `read` does.

        Unless it may `wait`, it either leaves out a row that another transaction holds, or raises.
        """

    @abstractmethod
    def add(self, connection: Connection, table: str, columns: Mapping[str, Any]) -> None: ...

    @abstractmethod
    def write(
        self, connection: Connection, table: str, names: Sequence[str], rows: Sequence[Row]
    ) -> None:
        """Update rows. Each is given as its id, followed by a value for each name."""

    @abstractmethod
    def delete(self, connection: Connection, table: str, ids: Sequence[str]) -> None: ...


def _sql_backend(connection: Connection) -> Any:
    return get_backend(connection)


def _quoted(connection: Connection, name: str) -> str:
    return connection.ops.quote_name(column(name))


@cache
def _select(rows: SqlRows, using: str, table: str, names: tuple[str, ...], by: str) -> str:
    connection = connections[using]
    shown = [(rows.hex if n in UUIDS else "{}").format(_quoted(connection, n)) for n in names]
    where = (rows.in_ids_sql or _sql_backend(connection).in_ids_sql).format(column(by))
    rest = f"{rows.by_id} WHERE {where}" if by == "id" else f"WHERE {where} AND lane >= 1"
    return f"SELECT {', '.join(shown)} FROM {table} {rest}"


class SqlRows(Rows):
    hex = "{}"
    by_id = ""
    #: If set, this replaces the backend's own test for being one of the ids.
    in_ids_sql = ""

    def read(
        self,
        connection: Connection,
        table: str,
        names: tuple[str, ...],
        ids: Sequence[str],
        by: str = "id",
        tail: str = "",
    ) -> list[Row]:
        text, backend = _select(self, connection.alias, table, names, by), _sql_backend(connection)
        return list(backend.execute(connection, text + tail, [backend.ids(ids)], len(ids) == 1))

    def lock(
        self,
        connection: Connection,
        table: str,
        names: tuple[str, ...],
        ids: Sequence[str],
        wait: bool,
    ) -> list[Row]:
        tail = " ORDER BY _id FOR UPDATE" if wait else " FOR UPDATE SKIP LOCKED"
        return self.read(connection, table, names, ids, tail=tail)

    def add(self, connection: Connection, table: str, columns: Mapping[str, Any]) -> None:
        given = {_quoted(connection, n): v for n, v in columns.items() if v is not None}
        text = f"INSERT INTO {table} ({', '.join(given)}) VALUES ({', '.join(['%s'] * len(given))})"
        _sql_backend(connection).execute(
            connection, text, list(given.values()), hot=True, fetch=False
        )

    def write(
        self, connection: Connection, table: str, names: Sequence[str], rows: Sequence[Row]
    ) -> None:
        sets = ", ".join(f"{_quoted(connection, name)} = %s" for name in names)
        with connection.cursor() as cursor:
            text = f"UPDATE {table} SET {sets} WHERE _id = %s"
            cursor.executemany(text, [(*values, pk) for pk, *values in rows])

    def delete(self, connection: Connection, table: str, ids: Sequence[str]) -> None:
        with connection.cursor() as cursor:
            cursor.executemany(f"DELETE FROM {table} WHERE _id = %s", [(pk,) for pk in ids])


class MySQLRows(SqlRows):
    by_id = "FORCE INDEX (PRIMARY)"


class SQLiteRows(SqlRows):
    def lock(
        self,
        connection: Connection,
        table: str,
        names: tuple[str, ...],
        ids: Sequence[str],
        wait: bool,
    ) -> list[Row]:
        # An empty write takes the lock first, because a transaction that has already read fails at
        # once instead of waiting to write.
        _sql_backend(connection).execute(
            connection, f"DELETE FROM {table} WHERE false", fetch=False
        )
        return self.read(connection, table, names, ids)


class PostgreSQLRows(SqlRows):
    hex = "replace({}::text, '-', '')"
    # The subquery hides the number of ids. A planner that can count them weighs each one, and may
    # scan 60,000 rows for every thousand.
    in_ids_sql = "{} = ANY((SELECT %s::uuid[])::uuid[])"

    def write(
        self, connection: Connection, table: str, names: Sequence[str], rows: Sequence[Row]
    ) -> None:
        ids, *columns = zip(*rows, strict=True)
        sets, constants, varying = [], [], {"_id": ("uuid", ids)}
        for name, values in zip(names, columns, strict=True):
            quoted = _quoted(connection, name)
            if is_constant(values):
                sets.append(f"{quoted} = %s")
                constants.append(values[0])
            else:
                sets.append(f"{quoted} = given.{quoted}")
                plain = "text" if any(isinstance(value, str) for value in values) else "bigint"
                varying[quoted] = "uuid" if name in UUIDS else plain, values
        given = ", ".join(
            f"json_array_elements_text(%s::json)::{kind} AS {name}"
            for name, (kind, _) in varying.items()
        )
        text = f"UPDATE {table} SET {', '.join(sets)} FROM (SELECT {given}) AS given"
        lists = [json.dumps(values, ensure_ascii=False) for _, values in varying.values()]
        _sql_backend(connection).execute(
            connection, f"{text} WHERE {table}._id = given._id", [*constants, *lists], fetch=False
        )
