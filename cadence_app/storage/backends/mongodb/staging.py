"""`delay_many` on MongoDB, whose transactions must be short and fit in the server's cache.

A large input is first set aside, chunk by chunk, in a collection of its own. One write then commits
it, and each chunk is moved in among the calls by a small transaction. If the caller dies before
that write nothing is armed, and if it dies after it a sweep moves the rest.
"""

import json
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from typing import Any

from django.db import DatabaseError, OperationalError
from django.db.transaction import TransactionManagementError
from uuid_utils import uuid7

from cadence_app.core import clock
from cadence_app.core.conf import conf
from cadence_app.storage.backends.mongodb import sessions
from cadence_app.storage.inserts import DEFAULTS, Groups, by_column, insert_groups, is_constant

COLLECTION = "cadence_app_staged"
#: How long an input may take over one chunk before its staged chunks are thrown away.
MAX_IDLE = 86_400 * clock.SECOND


def _pack(groups: Groups) -> bytes:
    """Return a chunk as it is stored: each column by name, and only once if it never varies."""
    packed = []
    for calls, on_conflict in groups:
        columns = by_column(calls).items()
        short = {name: each[:1] if is_constant(each) else each for name, each in columns}
        packed.append([short, on_conflict])
    return zlib.compress(json.dumps(packed).encode(), 1)


def _unpack(packed: bytes) -> Groups:
    """Return a stored chunk. A column that its writer did not have gets the model's default."""
    groups = []
    for short, on_conflict in json.loads(zlib.decompress(packed)):
        count = max(map(len, short.values()))
        given = (short.get(name, [default]) for name, default in DEFAULTS.items())
        rows = zip(*(each * (count // len(each)) for each in given), strict=True)
        groups.append(([dict(zip(DEFAULTS, row, strict=True)) for row in rows], on_conflict))
    return groups


class StagingAbandoned(OperationalError):
    pass


class Staged:
    """A staged input. It has one document, and one more for each chunk, whose ids sort after it."""

    def __init__(self, connection: Any, name: str) -> None:
        self.connection, self.name, self.count = connection, name, 0
        self.documents = connection.database[COLLECTION]
        self.chunks = {"_id": {"$gt": f"{name}:", "$lt": f"{name};"}}

    def add(self, groups: Groups) -> None:
        if not self.count:
            self.documents.insert_one({"_id": self.name, "at": clock.now(), "committed": False})
        self.note()
        self.count += 1
        self.documents.insert_one({"_id": f"{self.name}:{self.count:012}", "parts": _pack(groups)})

    def note(self, **fields: Any) -> None:
        """Record that the caller is alive. Raise if a sweep has already abandoned the input."""
        update = {"$set": {"at": clock.now(), **fields}}
        if not self.documents.update_one({"_id": self.name, "lost": None}, update).matched_count:
            raise StagingAbandoned("The input paused for over a day. Nothing was armed.")

    def move_one(self) -> bool:
        """Move one chunk in among the calls, within a transaction. Return False if none is left."""
        session = sessions.current(self.connection)
        chunk = self.documents.find_one_and_delete(self.chunks, sort=[("_id", 1)], session=session)
        if chunk is None:
            self.documents.delete_one({"_id": self.name}, session=session)
            return False
        insert_groups(self.connection.alias, _unpack(chunk["parts"]))
        return True

    def discard(self) -> None:
        """Delete the staged input, unless it is committed."""
        uncommitted = {"_id": self.name, "committed": False}
        if self.documents.update_one(uncommitted, {"$set": {"lost": True}}).matched_count:
            self.documents.delete_many(self.chunks)
            self.documents.delete_one({"_id": self.name})


def take_over(connection: Any) -> bool:
    """Do one step of the work that a dead caller left. Return False if there is nothing to do."""
    now = clock.now()
    left = [
        {"committed": True, "at": {"$lt": now - conf().lease}},
        {"committed": False, "at": {"$lt": now - MAX_IDLE}},
    ]
    if (found := connection.database[COLLECTION].find_one({"$or": left})) is None:
        return False
    staged = Staged(connection, found["_id"])
    if not found["committed"]:
        staged.discard()
        return True
    try:
        with sessions.atomic(connection):
            staged.move_one()
    except DatabaseError as error:
        if sessions.is_transient(error.__cause__):
            # Another process is moving the chunk, or the dead caller's transaction is still open.
            return False
        raise
    return True


class OwnBulk:
    """A bulk insert for a caller that has no transaction open."""

    def __init__(self, connection: Any) -> None:
        self.connection, self.staged = connection, Staged(connection, uuid7().hex)

    def write(self, groups: Groups, last: bool) -> None:
        connection, staged = self.connection, self.staged
        if last and not staged.count:
            return sessions.atomically(connection, partial(insert_groups, connection.alias, groups))
        with sessions.errors():
            staged.add(groups)
            if last:
                self._commit()

    def _commit(self) -> None:
        try:
            self.staged.note(committed=True)
            while sessions.atomically(self.connection, self.staged.move_one):
                with suppress(StagingAbandoned):  # A sweep has already moved the last chunk.
                    self.staged.note()
        except BaseException as error:
            if not isinstance(error, StagingAbandoned):
                error.add_note("The calls may be committed. If so, a sweep will store them all.")
            raise


class JoinedBulk(ExitStack):
    """A bulk insert within the caller's transaction, whose limits it shares."""

    def __init__(self, connection: Any) -> None:
        super().__init__()
        self.connection, self.session, self.begun = connection, sessions.current(connection), False

    def write(self, groups: Groups, last: bool) -> None:
        if sessions.current(self.connection) is not self.session:
            raise TransactionManagementError(
                "The input yielded inside an atomic block of its own. Yield outside the block."
            )
        # Before the first write, an error in the input leaves the transaction usable.
        if not self.begun:
            self.enter_context(sessions.atomic(self.connection))
            self.begun = True
        insert_groups(self.connection.alias, groups)


@contextmanager
def bulk(connection: Any) -> Iterator[OwnBulk | JoinedBulk]:
    if sessions.current(connection):
        with JoinedBulk(connection) as joined:
            yield joined
        return
    with sessions.errors():
        own = OwnBulk(connection)
    try:
        yield own
    except BaseException as error:
        # After a database error, a sweep discards the staged chunks instead.
        if own.staged.count and not isinstance(error, DatabaseError):
            with sessions.errors():
                own.staged.discard()
        raise
