"""Writes to MongoDB that can pass over the documents which a transaction holds.

MongoDB has no SKIP LOCKED. Outside a transaction a write waits for such a document, and inside one
it fails at once. So a write is given a short time, and if that runs out it is rehearsed in
transactions that are never committed, to learn which documents are free.
"""

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from typing import Any

import pymongo
from bson import ObjectId
from pymongo import ReturnDocument
from pymongo.errors import DuplicateKeyError, ExecutionTimeout, OperationFailure, WriteError

from cadence_app.models.call import DelayedCall
from cadence_app.storage.backends.mongodb import sessions
from cadence_app.storage.backends.mongodb.mql import Document
from cadence_app.storage.backends.mongodb.sessions import DUPLICATE

COLLECTION = DelayedCall._meta.db_table
TIMEOUT_MS = 25
TIMEOUT_MS_PER_ID = 0.25
OUT_OF_TIME = 50


@dataclass(frozen=True)
class Write:
    connection: Any
    where: Document
    changes: Document | list[Document]
    #: If true, the write waits for a transaction that holds a document, and does not skip it.
    wait: bool
    #: The field for the write's token. Each new state has its own, so that a later change does not
    #: hide this one.
    token_field: str = "_to_any"

    def with_token(self, token: Document) -> Write:
        """Return a write that also sets a token, so that a rerun changes no document twice."""
        changes: Any = self.changes
        if isinstance(changes, list):
            changes = [{"$set": changes[0]["$set"] | token}]
        else:
            changes = changes | {"$set": changes.get("$set", {}) | token}
        unmarked = {field: {"$ne": value} for field, value in token.items()}
        return replace(self, where=self.where | unmarked, changes=changes)

    def one(self, call_id: str | None, fields: Document) -> list[Document]:
        """Change one document and return it as it then is, if one matched.

        A write without an id must have `wait` set.
        """
        where, hint = ({"_id": call_id, **self.where}, "_id_") if call_id else (self.where, None)
        if self._must_wait():
            # Unlike a command, PyMongo retries this across a change of primary.
            document = self.connection.database[COLLECTION].find_one_and_update(
                where,
                self.changes,
                fields,
                return_document=ReturnDocument.AFTER,
                hint=hint,
                session=sessions.current(self.connection),
            )
            return [document] if document else []
        token = {self.token_field: ObjectId()}
        command: Document = {"findAndModify": COLLECTION, "query": where, "hint": hint}
        command |= {"update": self.with_token(token).changes, "new": True, "fields": fields}
        timeout_ms = TIMEOUT_MS
        while True:
            try:
                answer = self._run(command, timeout_ms)
                if (document := answer["value"]) and "writeConcernError" in answer:
                    # The change may have been lost if the server crashed before it was replicated,
                    # so the token is read back.
                    same = {"_id": call_id, **token}
                    return [document] if self.connection.database[COLLECTION].find_one(same) else []
                return [document] if document else []
            except ExecutionTimeout:
                if not self._unlocked([str(call_id)]):
                    return []
                timeout_ms *= 4

    def many(self, ids: Sequence[str]) -> int:
        """Change the documents and count them.

        The count leaves out any that were changed by a try that ran out of time.
        """
        timeout_ms = TIMEOUT_MS + int(TIMEOUT_MS_PER_ID * len(ids))
        interrupted = False
        # After an interruption even an empty write is sent, because it waits for the write concern.
        while ids or interrupted:
            try:
                return int(self._run(self._command(ids), timeout_ms)["n"])
            except ExecutionTimeout:
                if self._must_wait():
                    raise
                ids, timeout_ms, interrupted = self._unlocked(ids), timeout_ms * 4, True
        return 0

    def everywhere(self) -> int:
        return int(self._run(self._command(None), 0)["n"])

    def _must_wait(self) -> bool:
        return bool(self.wait or sessions.current(self.connection))

    def _choice(self, ids: Sequence[str] | None) -> Document:
        if ids is None:
            return {"q": self.where}
        return {"q": {"_id": {"$in": ids}, **self.where}, "hint": "_id_"}

    def _command(self, ids: Sequence[str] | None) -> Document:
        update = self._choice(ids) | {"u": self.changes, "multi": True}
        return {"update": COLLECTION, "updates": [update]}

    def _run(self, command: Document, timeout_ms: int) -> Document:
        database, session = self.connection.database, sessions.current(self.connection)
        concern = database.write_concern.document
        if concern and not session:
            command = command | {"writeConcern": concern}
        if not self._must_wait() and timeout_ms:
            command = command | {"maxTimeMS": timeout_ms}
        # PyMongo would replace `maxTimeMS` with the client's `timeoutMS`. Zero turns that off.
        with pymongo.timeout(0) if "maxTimeMS" in command else nullcontext():
            answer = _checked(database.command(command, session=session))
        if trouble := answer.get("writeConcernError"):
            if trouble["code"] != OUT_OF_TIME or "maxTimeMS" not in command:
                raise WriteError(trouble["errmsg"], trouble["code"])
            # The change is written, and only the wait for the disk or the other members was cut
            # short.
            self._run(self._command([]), 0)
        return answer

    def _unlocked(self, ids: Sequence[str]) -> list[str]:
        database = self.connection.database
        with database.client.start_session() as session:  # Leaving it aborts the transaction.
            session.start_transaction()
            try:
                _checked(database.command(self._command(ids), session=session))
                return list(ids)
            except OperationFailure as error:
                if not sessions.is_transient(error) and error.code != DUPLICATE:
                    raise
        half = len(ids) // 2
        return self._unlocked(ids[:half]) + self._unlocked(ids[half:]) if half else []


class Delete(Write):
    def _command(self, ids: Sequence[str] | None) -> Document:
        return {"delete": COLLECTION, "deletes": [self._choice(ids) | {"limit": 0}]}


def _checked(answer: Document) -> Document:
    for error in answer.get("writeErrors", ()):
        kinds = {OUT_OF_TIME: ExecutionTimeout, DUPLICATE: DuplicateKeyError}
        raise kinds.get(error["code"], WriteError)(error["errmsg"], error["code"])
    return answer
