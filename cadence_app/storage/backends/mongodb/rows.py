"""Reads and writes documents by their ids. A null is a missing field."""

from collections.abc import Mapping, Sequence
from typing import Any

from bson import ObjectId
from pymongo import UpdateOne

from cadence_app.storage.backends.mongodb import sessions
from cadence_app.storage.backends.mongodb.documents import IDS
from cadence_app.storage.backends.mongodb.mql import Document
from cadence_app.storage.backends.rows import Rows, column
from cadence_app.storage.compiled import Row


def _changes(names: Sequence[str], values: Sequence[Any]) -> Document:
    changes: Document = {"$set": {}, "$unset": {}}
    for name, value in zip(names, values, strict=True):
        changes["$unset" if value is None else "$set"][name] = value
    return changes


class MongoRows(Rows):
    def read(
        self,
        connection: Any,
        table: str,
        names: tuple[str, ...],
        ids: Sequence[str],
        by: str = "id",
    ) -> list[Row]:
        where = {column(by): {"$in": ids}} | ({"lane": {"$gte": 1}} if by == "slot" else {})
        fields = list(map(column, names))
        with sessions.errors():
            found = connection.database[table].find(
                where, fields, batch_size=IDS, session=sessions.current(connection)
            )
            return [tuple(map(document.get, fields)) for document in found]

    def lock(
        self, connection: Any, table: str, names: tuple[str, ...], ids: Sequence[str], wait: bool
    ) -> list[Row]:
        # MongoDB locks a document for a transaction only when a write changes it.
        where, token = {"_id": {"$in": ids}}, {"$set": {"_to_lock": ObjectId()}}
        with sessions.errors():
            connection.database[table].update_many(
                where, token, session=sessions.current(connection)
            )
        return self.read(connection, table, names, ids)

    def add(self, connection: Any, table: str, columns: Mapping[str, Any]) -> None:
        document = {column(name): value for name, value in columns.items() if value is not None}
        with sessions.errors():
            connection.database[table].insert_one(document, session=sessions.current(connection))

    def write(self, connection: Any, table: str, names: Sequence[str], rows: Sequence[Row]) -> None:
        updates = [UpdateOne({"_id": row[0]}, _changes(names, row[1:])) for row in rows]
        with sessions.errors():
            connection.database[table].bulk_write(updates, session=sessions.current(connection))

    def delete(self, connection: Any, table: str, ids: Sequence[str]) -> None:
        with sessions.errors():
            where = {"_id": {"$in": ids}}
            connection.database[table].delete_many(where, session=sessions.current(connection))
