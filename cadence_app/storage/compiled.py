"""Turns a rule from `transitions` into a statement, which a backend compiles only once."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from django.db import connections
from django.db.models import BigIntegerField, F, Func, Lookup, Q, TextField, Value

from cadence_app.storage.backends import Connection, get_backend
from cadence_app.storage.transitions import Change

type Row = tuple[Any, ...]
type Values = Mapping[str, Any]

#: The arguments that take a list of UUIDs, as text with or without dashes.
LISTS = ("ids", "slots")


class Param(Value):
    """A value that is supplied, by name, each time the statement runs."""

    def __init__(self, name: str) -> None:
        super().__init__(None, output_field=BigIntegerField())
        self.name = name

    def as_sql(self, compiler: Any, connection: Connection) -> Any:
        return "%s", [self]

    def as_mql(self, compiler: Any, connection: Connection, as_expr: bool = False) -> Any:
        # In an expression, text that begins with a dollar sign would name a field.
        return {"$literal": self} if as_expr else self


class Among(Lookup):
    """The condition that the call's id, or another UUID column, is one of those supplied.

    It is a lookup because Django would compare any other expression with TRUE on MySQL, and then no
    index could serve it.
    """

    def __init__(self, ids: Param, column: str = "id") -> None:
        super().__init__(F(column), ids)

    def as_sql(self, compiler: Any, connection: Any, *args: Any, **kwargs: Any) -> Any:
        column, ids = self.lhs, self.rhs
        template = get_backend(connection).in_ids_sql if ids.name in LISTS else "{} = %s"
        return template.format(compiler.compile(column)[0]), [ids]


def dashed(digits: str) -> str:
    return f"{digits[:8]}-{digits[8:12]}-{digits[12:16]}-{digits[16:20]}-{digits[20:]}"


class IdText(Func):
    """A UUID column as `str(uuid)` would write it, which is how Celery and statements take ids."""

    def __init__(self, column: str) -> None:
        super().__init__(column, output_field=TextField())
        self.column = column

    def as_sql(self, compiler: Any, connection: Any, *args: Any, **kwargs: Any) -> Any:
        column = compiler.compile(self.get_source_expressions()[0])[0]
        return get_backend(connection).id_text.format(column), []


class Update:
    """An UPDATE statement, which is called with a database alias and the rule's arguments by name.

    With `skip_locked` it passes over rows that another transaction holds. With `limited` it also
    takes a `limit`, and changes the rows that come first by the columns of `order`. `one_row` says
    that no two can match.
    """

    def __init__(
        self,
        rule: Callable[..., Change],
        *,
        returning: Sequence[Any] = ("id",),
        skip_locked: bool = False,
        limited: bool = False,
        order: Sequence[str] = ("wake_at",),
        one_row: bool = False,
    ) -> None:
        self.rule, self.returning, self.one_row = rule, returning, one_row
        self.skip_locked, self.limited = skip_locked or limited, limited
        self.order = order
        self._compiled: dict[Any, Any] = {}

    def __call__(self, using: str, /, **values: Any) -> list[Row]:
        connection = connections[using]
        return get_backend(connection).update(connection, self, values)

    def on(self, using: str, call_id: str, /, **values: Any) -> bool:
        """Run the statement on one call, and return whether it changed.

        Some backends learn that faster than they can return the row.
        """
        connection = connections[using]
        return get_backend(connection).update_one(connection, self, {**values, "ids": [call_id]})

    def after(
        self, using: str, values: Values, first: Update, given: Values
    ) -> tuple[list[Row], int | None]:
        """Run `first` and then this statement, in one round trip or one commit if possible.

        Returns this statement's rows, and how many rows `first` changed if that is known.
        """
        connection = connections[using]
        return get_backend(connection).update_after(connection, self, values, first, given)

    def change(self, one_id: bool = False) -> Change:
        """Return the rule's change, with a placeholder for each argument."""
        names = inspect.signature(self.rule).parameters
        return self.rule(*(Param("id" if one_id and name == "ids" else name) for name in names))

    def compiled(self, connection: Connection, one_id: bool = False) -> Any:
        variant = connection.vendor, one_id
        if variant not in self._compiled:
            self._compiled[variant] = get_backend(connection).compile(connection, self, one_id)
        return self._compiled[variant]


class Select:
    """A query for a page of calls in an index's order. It is also given a `limit` and a `skip`."""

    def __init__(
        self, rule: Callable[..., Q], columns: Sequence[Any], order: Sequence[str]
    ) -> None:
        self.rule, self.columns, self.order = rule, columns, order
        self._compiled: dict[str, Any] = {}

    def __call__(self, using: str, /, *, skip: int = 0, **values: Any) -> list[Row]:
        connection = connections[using]
        backend = get_backend(connection)
        if connection.vendor not in self._compiled:
            where = self.rule(*map(Param, inspect.signature(self.rule).parameters))
            self._compiled[connection.vendor] = backend.compile_select(connection, self, where)
        return backend.select(
            connection, self._compiled[connection.vendor], values | {"skip": skip}
        )
