"""Reads calls as documents, and stores new ones."""

from collections.abc import Sequence
from itertools import batched
from typing import Any

from cadence_app.models.states import Lane
from cadence_app.storage import transitions
from cadence_app.storage.backends.mongodb import mql, sessions
from cadence_app.storage.backends.mongodb.mql import Document
from cadence_app.storage.backends.mongodb.writes import COLLECTION, Write
from cadence_app.storage.inserts import FIELDS, Incoming, NewCall

#: The most ids in one command, which must stay far below 16 MB.
IDS = 10_000
REPLACED_AT_ONCE = 500
COLUMNS = [field.column for field in FIELDS.values()]


def collection(connection: Any) -> Any:
    return connection.database[COLLECTION]


def find(connection: Any, where: Document, fields: Document, **options: Any) -> Any:
    session = sessions.current(connection)
    return collection(connection).find(where, fields, batch_size=IDS, session=session, **options)


def read(connection: Any, field: str, where: Document, **options: Any) -> list[Any]:
    return [each[field] for each in find(connection, where, {field: 1}, **options)]


def _document(new: NewCall) -> Document:
    return {name: v for name, v in zip(COLUMNS, new.values(), strict=True) if v is not None}


def add_one(connection: Any, new: NewCall) -> None:
    collection(connection).insert_one(_document(new), session=sessions.current(connection))


def add(connection: Any, calls: Sequence[NewCall]) -> None:
    collection(connection).insert_many(map(_document, calls), session=sessions.current(connection))


def add_or_replace(connection: Any, calls: Sequence[NewCall]) -> None:
    """Insert the calls, replacing any that wait under their keys.

    It must run in a transaction, so that what it reads cannot change unnoticed.
    """
    waiting = {"slot": {"$in": [new["slot"] for new in calls]}, "lane": Lane.WAITING}
    taken = {each["slot"]: each["_id"] for each in find(connection, waiting, {"slot": 1})}
    for some in batched([new for new in calls if new["slot"] in taken], REPLACED_AT_ONCE):
        # One pipeline serves the whole batch, because writing and parsing it costs more than
        # running it.
        ids = [taken[new["slot"]] for new in some]
        place = {"$indexOfArray": [ids, "$_id"]}
        own = {"$arrayElemAt": [{"$literal": list(map(_document, some))}, place]}
        rule = mql.changes(connection, transitions.replace(Incoming).set)
        stages: Any = [{"$set": {"excluded": own}}, *rule, {"$unset": "excluded"}]
        Write(connection, {}, stages, wait=True).many(ids)
    if fresh := [new for new in calls if new["slot"] not in taken]:
        add(connection, fresh)
