"""All that differs between databases."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from django.db import connections, transaction
from django.db.backends.base.base import BaseDatabaseWrapper

from cadence_app.models import prepared

Connection = BaseDatabaseWrapper


class Dialect:
    #: SQL for "the column is among these ids", with one parameter made by `ids`.
    among: str
    #: SQL for a UUID column as text, with its dashes.
    id_text: str
    #: Given an UPDATE and a condition: numbers that add up to the changed rows that now meet it.
    count_changed: str
    #: SQL for the database's own time, in seconds since the epoch.
    now: str
    #: SQL that is true on a copy that cannot be written.
    is_replica: str
    #: Whether one statement can hold two updates.
    joins_updates: bool

    def ids(self, ids: Sequence[str]) -> str:
        raise NotImplementedError

    def free_rows(self, table: str, where: str, limit: str | None, by: str = "wake_at") -> str:
        """A WHERE clause for the unlocked rows that match; with a limit, the first `by`."""
        raise NotImplementedError

    def select_rows(
        self, columns: Sequence[Sequence[Any]], types: Sequence[str]
    ) -> tuple[str, list[Any]]:
        """A SELECT, with its parameters, that yields the rows made of these columns."""
        raise NotImplementedError

    def private_options(self, options: dict[str, Any]) -> dict[str, Any]:
        """OPTIONS for a worker's own connection."""
        raise NotImplementedError

    def hot(self, connection: Connection, text: str) -> str:
        """The statement, or a cheaper way to run it again."""
        return text

    def limit_lock_wait(self, connection: Connection) -> None:
        """Until the transaction ends, fail rather than wait long for another's lock."""


def _json(values: Any) -> str:
    return json.dumps(values, ensure_ascii=False, separators=(",", ":"))


class PostgreSQL(Dialect):
    among = "{} = ANY(%s::uuid[])"
    id_text = "{}::text"
    count_changed = "WITH changed AS ({} RETURNING state) SELECT count(*) FROM changed WHERE {}"
    now = "EXTRACT(EPOCH FROM clock_timestamp())"
    is_replica = "current_setting('transaction_read_only')::boolean"
    joins_updates = True

    def ids(self, ids: Sequence[str]) -> str:
        return "{" + ",".join(ids) + "}"

    def free_rows(self, table: str, where: str, limit: str | None, by: str = "wake_at") -> str:
        # A limit the planner cannot see makes it walk the index in order. Given a number, and
        # statistics from before a burst, it would sort every due row again for each batch.
        first = f" ORDER BY {by} LIMIT (SELECT {limit}::integer)" if limit else ""
        free = f"SELECT ctid FROM {table} WHERE {where}{first} FOR UPDATE SKIP LOCKED"
        return f"ctid = ANY(ARRAY({free}))"

    def select_rows(
        self, columns: Sequence[Sequence[Any]], types: Sequence[str]
    ) -> tuple[str, list[Any]]:
        # Most columns are the same in every row, and are sent once.
        outputs, params = [], []
        for values, kind in zip(columns, types, strict=True):
            constant = values.count(values[0]) == len(values)
            source = "%s" if constant else "json_array_elements_text(%s::json)"
            outputs.append(f"{source}::{kind}")
            params.append(values[0] if constant else _json(values))
        return f"SELECT {', '.join(outputs)}", params

    def private_options(self, options: dict[str, Any]) -> dict[str, Any]:
        # Celery closes Django's pool after each task. Conditional updates rely on READ COMMITTED.
        kept = {k: v for k, v in options.items() if k not in ("pool", "isolation_level")}
        return {"connect_timeout": 5, "tcp_user_timeout": 15_000} | kept

    def hot(self, connection: Connection, text: str) -> str:
        return prepared.text_for(connection, text)

    def limit_lock_wait(self, connection: Connection) -> None:
        # Under deadlock_timeout (1 s), so that in a deadlock we give way and the caller does not.
        with connection.cursor() as cursor:
            cursor.execute("SET LOCAL lock_timeout = '100ms'")


class SQLite(Dialect):
    among = "{} IN (SELECT value FROM json_each(%s))"
    id_text = " || '-' || ".join(
        f"substr({{0}}, {part})" for part in ("1, 8", "9, 4", "13, 4", "17, 4", "21")
    )
    count_changed = "{} RETURNING {}"
    now = "(julianday('now') - 2440587.5) * 86400"
    is_replica = "0"
    joins_updates = False

    def ids(self, ids: Sequence[str]) -> str:
        return _json(ids).replace("-", "")

    def free_rows(self, table: str, where: str, limit: str | None, by: str = "wake_at") -> str:
        if not limit:
            return where
        return f"rowid IN (SELECT rowid FROM {table} WHERE {where} ORDER BY {by} LIMIT {limit})"

    def select_rows(
        self, columns: Sequence[Sequence[Any]], types: Sequence[str]
    ) -> tuple[str, list[Any]]:
        outputs, constants = [], []
        varying: list[Sequence[Any]] = []
        for values in columns:
            if values.count(values[0]) == len(values):
                outputs.append("%s")
                constants.append(values[0])
            else:
                outputs.append(f"json_extract(value, '$[{len(varying)}]')")
                varying.append(values)
        rows = _json(list(zip(*varying, strict=True)) or [[]])
        # Without a WHERE, SQLite would read a following ON CONFLICT as part of a join.
        return f"SELECT {', '.join(outputs)} FROM json_each(%s) WHERE true", [*constants, rows]

    def private_options(self, options: dict[str, Any]) -> dict[str, Any]:
        return options | {"timeout": 1, "transaction_mode": "IMMEDIATE"}


DIALECTS: dict[str, Dialect] = {"postgresql": PostgreSQL(), "sqlite": SQLite()}


def dialect(connection: Connection) -> Dialect:
    return DIALECTS[connection.vendor]


def scalar(using: str, name: str) -> Any:
    """Evaluate one of the dialect's named SQL expressions."""
    connection = connections[using]
    with connection.cursor() as cursor:
        cursor.execute(f"SELECT {getattr(dialect(connection), name)}")
        return cursor.fetchone()[0]


@contextmanager
def impatient_transaction(using: str) -> Iterator[None]:
    connection = connections[using]
    outermost = not connection.in_atomic_block
    with transaction.atomic(using):
        if outermost:
            dialect(connection).limit_lock_wait(connection)
        yield
