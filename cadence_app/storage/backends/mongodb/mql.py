"""Turns rules into MongoDB's filters, updates and projections."""

from collections.abc import Callable, Sequence
from operator import itemgetter
from typing import Any

from django.db.models import F, sql

from cadence_app.models.call import DelayedCall
from cadence_app.storage.backends import Connection
from cadence_app.storage.compiled import LISTS, Among, IdText, Param, Row, Values, dashed
from cadence_app.storage.inserts import FIELDS
from cadence_app.storage.transitions import Change

type Document = dict[str, Any]
#: A function that makes a document from the values of its placeholders.
type Template = Callable[[Values], Any]


def template(node: Any) -> Template:
    return _varying(node) or (lambda _: node)


def _varying(node: Any) -> Template | None:
    """Return a template for the node, or None if it has no placeholder and can be shared."""
    if isinstance(node, Param):
        name = node.name
        return (lambda values: hexes(values[name])) if name in LISTS else itemgetter(name)
    if not isinstance(node, dict | list):
        return None
    parts = node.items() if isinstance(node, dict) else enumerate(node)
    makers = [(key, make) for key, part in parts if (make := _varying(part))]

    def fill(values: Values) -> Any:
        made = node.copy()
        for key, make in makers:
            made[key] = make(values)
        return made

    return fill if makers else None


def hexes(ids: Sequence[str]) -> list[str]:
    return [each.replace("-", "") for each in ids]


def _expression(connection: Connection, source: Any, as_expr: bool = True) -> Any:
    query = sql.Query(DelayedCall, alias_cols=False)
    compiler = query.get_compiler(connection=connection)
    return source.resolve_expression(query).as_mql(compiler, connection, as_expr=as_expr)


def condition(connection: Connection, change: Change) -> Document:
    """Return the rule's condition as a filter, without the ids, which the backend adds itself."""
    where: Any = change.where.copy()
    lists = [(part.lhs, part.rhs) for part in where.children if isinstance(part, Among)]
    where.children = [part for part in where.children if not isinstance(part, Among)]
    listed = {column.name: {"$in": ids} for column, ids in lists if column.name != "id"}
    return {**_expression(connection, where, as_expr=False), **listed}


def changes(connection: Connection, columns: dict[str, Any]) -> Document | list[Document]:
    """Return an update that sets the columns.

    It uses operators where they are enough, because they cost the server less than a pipeline.

    Null is stored as no field at all, which keeps a document out of that field's index.
    """
    operators: dict[str, Document] = {"$set": {}, "$unset": {}, "$inc": {}}
    for name, value in columns.items():
        if value is None:
            operators["$unset"][name] = ""
        elif isinstance(value, Param) or not hasattr(value, "resolve_expression"):
            operators["$set"][name] = value
        elif value == F(name) + 1:
            operators["$inc"][name] = 1
        else:
            return [{"$set": {key: _assigned(connection, key, columns[key]) for key in columns}}]
    return {operator: fields for operator, fields in operators.items() if fields}


def _assigned(connection: Connection, name: str, value: Any) -> Any:
    if value is None:
        return "$$REMOVE"
    if not hasattr(value, "resolve_expression"):
        return {"$literal": value}
    made = _expression(connection, value)
    return {"$ifNull": [made, "$$REMOVE"]} if FIELDS[name].null else made


class Projection:
    """Reads a statement's `returning` from documents."""

    def __init__(self, connection: Connection, returning: Sequence[Any]) -> None:
        self.fields: Document = {}
        self._names: list[str] = []
        self._ids: list[int] = []
        for place, source in enumerate(returning):
            if isinstance(source, IdText):
                self._ids.append(place)
                source = source.column
            plain = isinstance(source, str)
            self._names.append(FIELDS[source].column if plain else f"_{place}")
            self.fields[self._names[-1]] = 1 if plain else _expression(connection, source)

    def row(self, document: Document) -> Row:
        row = list(map(document.get, self._names))
        for place in self._ids:
            if digits := row[place]:
                row[place] = dashed(digits)
        return tuple(row)
