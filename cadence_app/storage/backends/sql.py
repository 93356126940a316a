"""What the SQL backends share: turning rules into text, and running it."""

import json
from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from itertools import compress
from operator import is_not
from typing import Any, NamedTuple

from django.db import connections, transaction
from django.db.models import F, OuterRef, Q, Subquery, sql
from django.db.models.lookups import IsNull

from cadence_app.models.call import DelayedCall
from cadence_app.models.states import Lane
from cadence_app.storage.backends import Connection
from cadence_app.storage.backends.base import Backend, Bulk
from cadence_app.storage.backends.pipeline import Pipeline
from cadence_app.storage.compiled import LISTS, Param, Row, Select, Values
from cadence_app.storage.inserts import DEFAULTS, FIELDS, NewCall, by_column, is_constant
from cadence_app.storage.transitions import Change, nearly_always


class Sql(NamedTuple):
    text: str
    names: tuple[str, ...]


def literal(value: Any) -> str:
    """Return SQL for a constant in a rule. Users' values are always parameters."""
    if value is None:
        return "NULL"
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, int):
        return str(int(value))
    if isinstance(value, str) and (value.isalpha() or not value):
        return f"'{value}'"
    raise TypeError(f"{value!r} must be passed to the statement as a parameter.")


def as_json(values: Any) -> str:
    return json.dumps(values, ensure_ascii=False, separators=(",", ":"))


def _inline(text: str, params: Sequence[Any]) -> Sql:
    parts = tuple("%s" if isinstance(param, Param) else literal(param) for param in params)
    return Sql(text % parts, tuple(param.name for param in params if isinstance(param, Param)))


def table(connection: Connection) -> str:
    return connection.ops.quote_name(DelayedCall._meta.db_table)


def column(connection: Connection, name: str) -> str:
    return connection.ops.quote_name(FIELDS[name].column)


def assignments(connection: Connection, columns: dict[str, Any]) -> Sql:
    query = sql.UpdateQuery(DelayedCall)
    query.add_update_values(columns)
    text, params = query.get_compiler(connection=connection).as_sql()
    return _inline(text.partition(" SET ")[2], params)


def expressions(connection: Connection, *sources: Any) -> Sql:
    query = sql.Query(DelayedCall)
    compiler = query.get_compiler(connection=connection)
    parts = [
        compiler.compile((F(each) if isinstance(each, str) else each).resolve_expression(query))
        for each in sources
    ]
    return _inline(", ".join(text for text, _ in parts), [p for _, ps in parts for p in ps])


def _is_free(lane: Lane) -> Q:
    """Return the condition that no call under the same key is in this lane.

    It avoids NOT EXISTS, which MariaDB may answer by first reading every call that has a key.
    """
    there = DelayedCall._base_manager.filter(lane=lane, slot=OuterRef("slot")).values("lane")[:1]
    return Q(slot__isnull=True) | Q(IsNull(Subquery(there), True))


def condition(connection: Connection, change: Change) -> Sql:
    if change.free_lane is None:
        return expressions(connection, change.where)
    return expressions(connection, change.where & nearly_always(_is_free(change.free_lane)))


def insert_into(connection: Connection, names: Iterable[str]) -> str:
    columns = ", ".join(column(connection, name) for name in names)
    return f"INSERT INTO {table(connection)} ({columns})"


#: The default of each column if it can be written into a statement, or else a value that none has.
_INLINED = [each if isinstance(each, int | None) else object() for each in DEFAULTS.values()]


@cache
def _one_row(using: str, tail: str, given: tuple[bool, ...]) -> str:
    defaults = zip(DEFAULTS.values(), given, strict=True)
    values = ["%s" if is_given else literal(default) for default, is_given in defaults]
    return f"{insert_into(connections[using], FIELDS)} VALUES ({', '.join(values)}){tail}"


def one_row(connection: Connection, new: NewCall, tail: str = "") -> tuple[str, list[Any]]:
    """Return an INSERT of one call, and its parameters.

    Most columns keep their default. Those are written into the text, because each parameter costs
    time in both the driver and the server.
    """
    given = tuple(map(is_not, new.values(), _INLINED, strict=False))
    return _one_row(connection.alias, tail, given), list(compress(new.values(), given))


def filled_columns(calls: Sequence[NewCall]) -> dict[str, Sequence[Any]]:
    """Return the values of each column that is not null in every call."""
    columns = by_column(calls).items()
    return {name: each for name, each in columns if each[0] is not None or not is_constant(each)}


class SqlBackend(Backend):
    #: SQL for the database's own time, in seconds since the epoch.
    clock: str
    #: SQL that is true on a copy that cannot be written.
    is_replica: str
    #: How often `first_rows` takes its limit.
    limits = 1

    @abstractmethod
    def ids(self, ids: Sequence[str]) -> Any:
        """Return the ids as the one parameter of `in_ids_sql`."""

    def bind(self, statement: Sql, values: Values) -> list[Any]:
        if "id" in statement.names:
            values = {**values, "id": values["ids"][0].replace("-", "")}
        return [self.ids(values[n]) if n in LISTS else values[n] for n in statement.names]

    def execute(
        self,
        connection: Connection,
        text: str,
        params: Sequence[Any] = (),
        hot: bool = False,
        fetch: bool = True,
    ) -> list[Row]:
        """Run a statement and return its rows.

        `hot` marks a statement about one call, which may be run very often.
        """
        with connection.cursor() as cursor:
            try:
                cursor.execute(self.for_reuse(connection, text) if hot else text, params)
            except Exception:
                # As with the ORM, the enclosing atomic block can no longer be committed.
                connection.needs_rollback |= connection.in_atomic_block
                raise

            return list(cursor.fetchall()) if fetch else []

    def first_rows(self, select: str, order: str, rest: str = "") -> str:
        """Return a query that walks an index in order, up to a limit that is a parameter."""
        return f"{select} ORDER BY {order} LIMIT %s{rest}"

    def compile_select(self, connection: Connection, statement: Select, where: Q) -> Sql:
        columns, rows = expressions(connection, *statement.columns), expressions(connection, where)
        order = [f"{name[1:]} DESC" if name[0] == "-" else name for name in statement.order]
        select = f"SELECT {columns.text} FROM {table(connection)} WHERE {rows.text}"
        names = (*columns.names, *rows.names, "limit", "skip", *["limit"] * (self.limits - 1))
        return Sql(self.first_rows(select, ", ".join(order), " OFFSET %s"), names)

    def select(self, connection: Connection, compiled: Sql, values: Values) -> list[Row]:
        return self.execute(connection, compiled.text, self.bind(compiled, values))

    def for_reuse(self, connection: Connection, text: str) -> str:
        """Return the statement, or a cheaper way to run it again."""
        return text

    @contextmanager
    def bulk(self, connection: Connection) -> Iterator[Bulk]:
        with transaction.atomic(connection.alias), Pipeline(connection) as overlap:
            yield overlap

    def unblocked(self, using: str) -> Q:
        return _is_free(Lane.RUNNING)

    @contextmanager
    def nowait(self, connection: Connection) -> Iterator[None]:
        with transaction.atomic(connection.alias):
            yield

    def atomically[T](self, connection: Connection, work: Callable[[], T]) -> T:
        with transaction.atomic(connection.alias):
            return work()

    def now(self, connection: Connection) -> float:
        return float(self.execute(connection, f"SELECT {self.clock}")[0][0])

    def holds_calls(self, connection: Connection) -> bool:
        if connection.connection and not connection.in_atomic_block and not connection.is_usable():
            connection.close()
        if DelayedCall._meta.db_table not in connection.introspection.table_names():
            return False
        return not self.execute(connection, f"SELECT {self.is_replica}")[0][0]
