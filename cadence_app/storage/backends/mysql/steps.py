"""Turns a rule into the statements that find, lock and write its rows."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from cadence_app.storage.backends import Connection, sql
from cadence_app.storage.backends.sql import Sql
from cadence_app.storage.compiled import Among, Param, Update
from cadence_app.storage.transitions import Change

#: From 1000 values on, MariaDB turns IN into a join, which may read and lock other rows.
IDS = 999
BY_ID = "FORCE INDEX (PRIMARY)"
#: SET assigns from left to right, so the columns that other assignments read come last.
LAST = ("armed_at", "attempt", "lane")


class Steps(NamedTuple):
    find: Sql
    #: This statement returns each row's id, and then its columns as `write` will leave them.
    lock: Sql
    write: Sql
    #: This statement checks the condition itself, and so waits for locks.
    write_alone: Sql


def in_order(columns: dict[str, Any]) -> dict[str, Any]:
    names = sorted(columns, key=lambda name: LAST.index(name) if name in LAST else -1)
    return {name: columns[name] for name in names}


def _named(statement: Sql) -> str:
    return statement.text % tuple(f"%({name})s" for name in statement.names)


def _numbered(text: str) -> Sql:
    named = re.compile(r"%\((\w+)\)s")
    return Sql(named.sub("%s", text), tuple(named.findall(text)))


def _returning_sql(connection: Connection, change: Change, returning: Sequence[Any]) -> str:
    """Return SQL for `returning`, in which each changed column stands for its new value."""
    new = {
        name: _named(sql.assignments(connection, {name: value})).partition(" = ")[2]
        for name, value in change.set.items()
    }
    return re.sub(
        rf"{sql.table(connection)}\.`(\w+)`",
        lambda found: f"({new[found[1]]})" if found[1] in new else found[0],
        _named(sql.expressions(connection, *returning)),
    )


def steps_of(connection: Connection, statement: Update) -> Steps:
    change, name = statement.change(), sql.table(connection)
    where = sql.condition(connection, change)
    find = f"SELECT _id FROM {name} WHERE {_named(where)}"
    if statement.limited:
        find += f" ORDER BY {', '.join(statement.order)} LIMIT %(limit)s OFFSET %(skip)s"
    chosen = change if "ids" in where.names else change.only(Among(Param("ids")))
    columns = _returning_sql(connection, change, statement.returning)
    lock = f"SELECT _id, {columns} FROM {name} {BY_ID}"
    lock += f" WHERE {_named(sql.condition(connection, chosen))} FOR UPDATE"
    lock += " SKIP LOCKED" if statement.skip_locked else ""
    sets = _named(sql.assignments(connection, in_order(change.set)))
    write = f"UPDATE {name} {BY_ID} SET {sets} WHERE _id IN %(ids)s"
    alone = f"UPDATE {name} {BY_ID} SET {sets} WHERE {_named(where)}"
    return Steps(*map(_numbered, (find, lock, write, alone)))
