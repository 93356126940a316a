"""Turns a rule from `transitions` into SQL once, so that using it again costs only the query."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from django.db import connections
from django.db.models import BigIntegerField, BooleanField, Expression, F, Func, TextField, sql

from cadence_app.models.call import DelayedCall
from cadence_app.models.dialects import Connection, dialect
from cadence_app.models.transitions import Change

Row = tuple[Any, ...]


class Param(Expression):
    """A value that is supplied, by name, each time the statement runs."""

    def __init__(self, name: str) -> None:
        super().__init__(output_field=BigIntegerField())
        self.name = name

    def as_sql(self, compiler: Any, connection: Connection) -> Any:
        return "%s", [self]


class Among(Func):
    """The call's id, or another UUID column, is one of the `ids` supplied."""

    output_field = BooleanField()

    def __init__(self, ids: Param, column: str = "id") -> None:
        super().__init__(F(column), ids)

    def as_sql(self, compiler: Any, connection: Connection, *args: Any, **kwargs: Any) -> Any:
        column, ids = self.get_source_expressions()
        template = dialect(connection).among if ids.name == "ids" else "{} = %s"
        return template.format(compiler.compile(column)[0]), [ids]


class IdText(Func):
    """A UUID column as `str(uuid)` would write it, which is how Celery and statements take ids."""

    output_field = TextField()

    def as_sql(self, compiler: Any, connection: Connection, *args: Any, **kwargs: Any) -> Any:
        column = compiler.compile(self.get_source_expressions()[0])[0]
        return dialect(connection).id_text.format(column), []


class Sql(NamedTuple):
    text: str
    names: tuple[str, ...]

    def bind(self, connection: Connection, values: Mapping[str, Any]) -> list[Any]:
        if "id" in self.names:
            values = {**values, "id": values["ids"][0].replace("-", "")}
        elif "ids" in self.names:
            values = {**values, "ids": dialect(connection).ids(values["ids"])}
        return [values[name] for name in self.names]


def literal(value: Any) -> str:
    """SQL for one of the constants in a rule. Users' values are always parameters."""
    if value is None:
        return "NULL"
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, int):
        return str(int(value))
    if isinstance(value, str) and value.isalpha():
        return f"'{value}'"
    raise TypeError(f"{value!r} must be passed to the statement as a parameter.")


def _inline(text: str, params: Sequence[Any]) -> Sql:
    parts = tuple("%s" if isinstance(param, Param) else literal(param) for param in params)
    return Sql(text % parts, tuple(param.name for param in params if isinstance(param, Param)))


def table(connection: Connection) -> str:
    return connection.ops.quote_name(DelayedCall._meta.db_table)


def assignments(connection: Connection, change: Change) -> Sql:
    query = sql.UpdateQuery(DelayedCall)
    query.add_update_values(change.set)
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


def execute(
    connection: Connection, text: str, params: Sequence[Any], fetch: bool, fixed: bool = False
) -> list[Row]:
    """`fixed` marks a statement about one call, which may be run very often."""
    with connection.cursor() as cursor:
        try:
            cursor.execute(dialect(connection).hot(connection, text) if fixed else text, params)
        except Exception:
            # As the ORM does: the enclosing atomic block cannot be committed any more.
            connection.needs_rollback |= connection.in_atomic_block
            raise
        return cursor.fetchall() if fetch else []


def _about_one(values: Mapping[str, Any]) -> bool:
    return len(values["ids"]) == 1 if "ids" in values else "slot" in values


class Update:
    """A rule as a statement. Call it with a database alias and the rule's arguments by name.

    With `skip_locked` it passes over rows that another transaction holds. With `limited` it also
    takes a `limit`, and changes the rows that wake first.
    """

    def __init__(
        self,
        rule: Callable[..., Change],
        *,
        returning: Sequence[Any] = ("id",),
        skip_locked: bool = False,
        limited: bool = False,
    ) -> None:
        self.rule, self.returning = rule, returning
        self.skip_locked, self.limited = skip_locked or limited, limited
        self._compiled: dict[tuple[str, bool], Sql] = {}

    def __call__(self, using: str, **values: Any) -> list[Row]:
        connection = connections[using]
        statement = self.sql(connection, values)
        params, fixed = statement.bind(connection, values), _about_one(values)
        return execute(connection, statement.text, params, fetch=True, fixed=fixed)

    def after(
        self, using: str, values: Mapping[str, Any], first: "Update", given: Mapping[str, Any]
    ) -> tuple[list[Row], int | None]:
        """Run `first` and then this, in one round trip and one commit where the database can.

        Returns this statement's rows, and how many rows `first` changed if that is known.
        """
        connection = connections[using]
        if not dialect(connection).joins_updates:
            count = len(first(using, **given))
            return self(using, **values), count
        head, tail = first.sql(connection, given), self.sql(connection, values)
        text = f"WITH head AS ({head.text}) {tail.text}, (SELECT count(*) FROM head)"
        params = head.bind(connection, given) + tail.bind(connection, values)
        fixed = _about_one(given) and _about_one(values)
        rows = execute(connection, text, params, fetch=True, fixed=fixed)
        return [row[:-1] for row in rows], rows[0][-1] if rows else None

    def sql(self, connection: Connection, values: Mapping[str, Any]) -> Sql:
        variant = connection.vendor, _about_one(values)
        if variant not in self._compiled:
            self._compiled[variant] = self._compile(connection, variant[1])
        return self._compiled[variant]

    def _compile(self, connection: Connection, one: bool) -> Sql:
        # PostgreSQL reuses the plan for one id. For a list it would plan each time.
        names = inspect.signature(self.rule).parameters
        change = self.rule(*(Param("id" if one and name == "ids" else name) for name in names))
        sets, where = assignments(connection, change), expressions(connection, change.where)
        returning = expressions(connection, *self.returning)
        name, rows, limit = table(connection), where.text, ("limit",) * self.limited
        if self.skip_locked:
            rows = dialect(connection).free_rows(name, rows, "%s" if self.limited else None)
        return Sql(
            f"UPDATE {name} SET {sets.text} WHERE {rows} RETURNING {returning.text}",
            sets.names + where.names + limit + returning.names,
        )
