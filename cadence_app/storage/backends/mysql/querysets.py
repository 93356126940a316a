"""Changes the calls of a user's queryset, whose condition is checked again under their locks."""

from itertools import batched
from typing import Any

from django.core.exceptions import EmptyResultSet
from django.db import connections

from cadence_app.storage.backends import sql
from cadence_app.storage.backends.mysql import keylocks
from cadence_app.storage.backends.mysql.steps import BY_ID, IDS, in_order
from cadence_app.storage.backends.mysql.transactions import ensure_transaction
from cadence_app.storage.backends.sql import SqlBackend
from cadence_app.storage.compiled import Row
from cadence_app.storage.selection import Calls, is_plain, whole_table
from cadence_app.storage.transitions import Change


def apply(backend: SqlBackend, change: Change, calls: Calls) -> list[int]:
    """Apply the change, and return the lane that each changed call was in."""
    connection, lanes = connections[calls.db], []
    name, sets = sql.table(connection), sql.assignments(connection, in_order(change.set)).text
    with ensure_transaction(connection):
        if is_plain(calls):
            calls = calls.order_by()
            ids = _select(backend, calls.filter(change.where).values_list("pk", "slot"), "")
        else:
            ids = [(pk.hex, slot and slot.hex) for pk, slot in calls.values_list("pk", "slot")]
            calls = whole_table(calls)
        keylocks.hold_if_known(backend, connection, (slot for _, slot in ids))
        still = calls.filter(change.where).values_list("pk", "lane")
        for some in batched(sorted(row[0] for row in ids), IDS):
            if rows := _select(backend, still, " AND _id IN %s FOR UPDATE", tuple(some)):
                write = f"UPDATE {name} {BY_ID} SET {sets} WHERE _id IN %s"
                backend.execute(connection, write, [tuple(row[0] for row in rows)])
                lanes += [row[1] for row in rows]
    return lanes


def _select(backend: SqlBackend, calls: Calls, by_id: str, *ids: Any) -> list[Row]:
    connection = connections[calls.db]
    try:
        text, params = calls.query.get_compiler(calls.db).as_sql()
    except EmptyResultSet:
        return []
    if by_id:
        head, _, where = text.partition(" WHERE ")
        text = f"{head} {BY_ID} WHERE ({where}){by_id}"
    return backend.execute(connection, text, [*params, *ids])
