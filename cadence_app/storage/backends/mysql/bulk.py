"""Stores many new calls in one statement."""

from collections.abc import Sequence
from functools import cache
from itertools import batched
from typing import Any

from django.db import connections

from cadence_app.models.states import Lane
from cadence_app.storage import transitions
from cadence_app.storage.backends import Connection, sql
from cadence_app.storage.backends.mysql.steps import BY_ID, IDS, in_order
from cadence_app.storage.backends.sql import SqlBackend
from cadence_app.storage.inserts import FIELDS, Incoming, NewCall, Submit, by_column, is_constant

#: The most characters of rows in one INSERT. At 4 bytes each, they stay under MariaDB's
#: max_allowed_packet of 16 MiB.
PACKET = 3_000_000


@cache
def _replacing(using: str) -> str:
    columns = in_order(transitions.replace(Incoming).set)
    return f"ON DUPLICATE KEY UPDATE {sql.assignments(connections[using], columns).text}"


def add(
    backend: SqlBackend,
    connection: Connection,
    calls: Sequence[NewCall],
    submit: Submit,
    replacing: bool = False,
) -> None:
    outputs, constants, types = [], [], ["n FOR ORDINALITY"]
    varying: list[Sequence[Any]] = []
    # A replacement reads every column of the new call, null or not.
    columns = by_column(calls) if replacing else sql.filled_columns(calls)
    for name, values in columns.items():
        column = sql.column(connection, name)
        if is_constant(values):
            outputs.append(f"%s AS {column}")
            constants.append(values[0])
        else:
            kind = FIELDS[name].db_type(connection)
            kind += " CHARACTER SET utf8mb4" if "char" in kind or "text" in kind else ""
            outputs.append(f"given.{column}")
            types.append(f"{column} {kind} PATH '$[{len(varying)}]' ERROR ON ERROR")
            varying.append(values)
    rows = sql.as_json(list(zip(*varying, strict=True)) or [[]])
    if len(rows) > PACKET:
        for half in batched(calls, (len(calls) + 1) // 2):
            add(backend, connection, half, submit, replacing)
        return
    given = f"JSON_TABLE(%s, '$[*]' COLUMNS ({', '.join(types)})) AS given"
    select = f"SELECT {', '.join(outputs)} FROM {given}"
    if replacing:
        select = f"SELECT * FROM ({select}) AS excluded {_replacing(connection.alias)}"
    text, params = f"{sql.insert_into(connection, columns)} {select}", [*constants, rows]
    if submit:
        submit(text, params)
    else:
        backend.execute(connection, text, params)


def add_or_replace(
    backend: SqlBackend, connection: Connection, calls: Sequence[NewCall], submit: Submit
) -> None:
    name, waiting = sql.table(connection), f"lane = {Lane.WAITING:d}"
    find = f"SELECT _id FROM {name} WHERE slot IN %s AND {waiting}"
    lock = f"SELECT slot, _id FROM {name} {BY_ID} WHERE _id IN %s AND {waiting} FOR UPDATE"
    taken: dict[str | None, str] = {}
    for some in batched(calls, IDS):
        if found := backend.execute(connection, find, [tuple(call["slot"] for call in some)]):
            taken.update(backend.execute(connection, lock, [tuple(row[0] for row in found)]))
    # A new call takes the id of the one that it replaces, so that they conflict on the primary key.
    calls = [new | {"id": taken[new["slot"]]} if new["slot"] in taken else new for new in calls]
    add(backend, connection, calls, submit, replacing=bool(taken))
