"""Carries out a statement on chosen ids, and learns which of them it changed.

A write to one document is atomic and can return it. A write to many cannot, so it leaves a token
by which they are read back.
"""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import batched
from typing import Any, NamedTuple

from bson import ObjectId
from pymongo.errors import DuplicateKeyError

from cadence_app.models.states import Lane
from cadence_app.storage.backends.mongodb import mql, sessions
from cadence_app.storage.backends.mongodb.documents import IDS, find, read
from cadence_app.storage.backends.mongodb.mql import Document, Template
from cadence_app.storage.backends.mongodb.writes import Write
from cadence_app.storage.compiled import Row, Update, Values


class Steps(NamedTuple):
    where: Template
    changes: Template
    returning: mql.Projection
    free_lane: Lane | None
    #: The state that the statement leaves a call in, if that is always the same.
    state: str | None


def steps_of(connection: Any, statement: Update) -> Steps:
    change = statement.change()
    state = change.set.get("state")
    return Steps(
        mql.template(mql.condition(connection, change)),
        mql.template(mql.changes(connection, change.set)),
        mql.Projection(connection, statement.returning),
        change.free_lane,
        state if isinstance(state, str) else None,
    )


def change(connection: Any, statement: Update, values: Values, ids: Sequence[str]) -> list[Row]:
    steps: Steps = statement.compiled(connection)
    where, changes = steps.where(values), steps.changes(values)
    write = Write(
        connection, where, changes, not statement.skip_locked, f"_to_{steps.state or 'any'}"
    )
    rows: list[Row] = []
    for some in batched(mql.hexes(ids), IDS):
        changed = (_change_one if len(some) == 1 else _change_many)(write, steps, some)
        rows += map(steps.returning.row, changed)
    return rows


def _change_one(write: Write, steps: Steps, ids: Sequence[str]) -> Iterable[Document]:
    if sessions.current(write.connection):
        free = _with_free_lane(write.connection, steps, ids)
        return write.one(ids[0], steps.returning.fields) if free else []
    # The unique index checks that the key's lane is free. Inside a transaction its refusal would
    # abort everything, so the branch above checks first.
    with suppress(DuplicateKeyError):
        return write.one(ids[0], steps.returning.fields)
    return []


def _change_many(write: Write, steps: Steps, ids: Sequence[str]) -> Any:
    connection, token = write.connection, {write.token_field: ObjectId()}
    write = write.with_token(token)
    while True:
        try:
            write.many(_with_free_lane(connection, steps, ids))
            break
        except DuplicateKeyError:  # A key was armed meanwhile, and the next round sees that.
            if sessions.current(connection) or steps.free_lane is None:
                raise
    changed = {"_id": {"$in": ids}, **token, **({"state": steps.state} if steps.state else {})}
    return find(connection, changed, steps.returning.fields, hint="_id_")


def _with_free_lane(connection: Any, steps: Steps, ids: Sequence[str]) -> Sequence[str]:
    if steps.free_lane is None:
        return ids
    keyed = find(connection, {"_id": {"$in": ids}, "slot": {"$ne": None}}, {"slot": 1}, hint="_id_")
    if not (slots := {each["_id"]: each["slot"] for each in keyed}):
        return ids
    in_lane = {"slot": {"$in": list(slots.values())}, "lane": steps.free_lane}
    taken = set(read(connection, "slot", in_lane))
    return [each for each in ids if slots.get(each) not in taken]
