"""`delay_many` on MongoDB, whose transactions must be short and fit in the server's cache.

A large input is first set aside, chunk by chunk, in a collection of its own. One write then commits
it, and each chunk is moved in among the calls by a small transaction. If the caller dies before
that write nothing is armed, and if it dies after it a sweep moves the rest. A later write
that concerns committed calls moves those in first, so that it acts on them and they never undo it.
"""

import json
import time
import zlib
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from functools import partial
from typing import Any

from bson import Timestamp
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
#: An input is staged for at least this long before it is committed. So a process that has found
#: nothing staged need not look again for that long.
NOTICE_SECONDS = 0.1
#: The columns by which a later write can single out staged calls.
NAMING = ("slot", "owner", "key")

#: For each alias, the monotonic time until which no input can be committed.
_quiet_until: dict[str, float] = {}
#: The commit time of the input whose calls are being stored. Only earlier inputs go before those.
_storing: ContextVar[Timestamp | None] = ContextVar("cadence_storing", default=None)


def _pack(groups: Groups) -> bytes:
    """Return a chunk as it is stored: each column by name, and only once if it never varies."""
    packed = []
    for calls, on_conflict in groups:
        columns = by_column(calls).items()
        short = {name: each[:1] if is_constant(each) else each for name, each in columns}
        packed.append([short, on_conflict])
    return zlib.compress(json.dumps(packed).encode(), 1)


def _chunk(groups: Groups) -> dict[str, Any]:
    names = {new[column] for calls, _ in groups for new in calls for column in NAMING}
    return {"parts": _pack(groups), "names": list(names - {None})}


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
            self._commit_from = time.monotonic() + NOTICE_SECONDS
        self.note()
        self.count += 1
        self.documents.insert_one({"_id": f"{self.name}:{self.count:012}", **_chunk(groups)})

    def commit(self) -> None:
        time.sleep(max(0, self._commit_from - time.monotonic()))
        self.note({"$currentDate": {"since": {"$type": "timestamp"}}}, committed=True)

    def note(self, operators: dict[str, Any] | None = None, **fields: Any) -> None:
        """Record that the caller is alive. Raise if a sweep has already abandoned the input."""
        update = {"$set": {"at": clock.now(), **fields}, **(operators or {})}
        if not self.documents.update_one({"_id": self.name, "lost": None}, update).matched_count:
            raise StagingAbandoned("The input paused for over a day. Nothing was armed.")

    def move_one(self) -> bool:
        """Move one chunk in among the calls, within a transaction. Return False if none is left."""
        session = sessions.current(self.connection)
        chunk = self.documents.find_one_and_delete(self.chunks, sort=[("_id", 1)], session=session)
        if chunk is None:
            self.documents.delete_one({"_id": self.name}, session=session)
            return False
        self._store(_unpack(chunk["parts"]))
        return True

    def move_named(self, names: Sequence[str]) -> None:
        """Move the calls that have any of these `NAMING` values, within a transaction."""
        session, wanted = sessions.current(self.connection), set(names)
        where = self.chunks | {"names": {"$in": names}}
        while chunk := self.documents.find_one(where, sort=[("_id", 1)], session=session):
            parts: dict[bool, list[Any]] = {True: [], False: []}
            for calls, on_conflict in _unpack(chunk["parts"]):
                for named, part in parts.items():
                    if some := [
                        new for new in calls if named != wanted.isdisjoint(map(new.get, NAMING))
                    ]:
                        part.append((some, on_conflict))
            self.documents.replace_one({"_id": chunk["_id"]}, _chunk(parts[False]), session=session)
            self._store(parts[True])

    def _store(self, groups: Groups) -> None:
        own = self.documents.find_one({"_id": self.name}, session=sessions.current(self.connection))
        with _storing.set(_commit_time(own or {})):
            insert_groups(self.connection.alias, groups)

    def discard(self) -> None:
        """Delete the staged input, unless it is committed."""
        uncommitted = {"_id": self.name, "committed": False}
        if self.documents.update_one(uncommitted, {"$set": {"lost": True}}).matched_count:
            self.documents.delete_many(self.chunks)
            self.documents.delete_one({"_id": self.name})


def _commit_time(document: dict[str, Any]) -> Timestamp:
    since: Timestamp = document.get("since", Timestamp(0, 0))  # Release 0.3 did not record it.
    return since


def move_first(connection: Any, names: Sequence[str] | None) -> None:
    """Move in the committed calls that have any of these `NAMING` values, or all if given None."""
    now = time.monotonic()
    if now < _quiet_until.get(connection.alias, 0):
        return
    inputs = list(connection.database[COLLECTION].find({"committed": {"$exists": True}}))
    if not inputs:
        _quiet_until[connection.alias] = now + NOTICE_SECONDS
    storing = _storing.get()
    for found in sorted(inputs, key=_commit_time):
        if found["committed"] and (storing is None or _commit_time(found) < storing):
            staged = Staged(connection, found["_id"])
            if names is None:
                while sessions.atomically(connection, staged.move_one):
                    pass
            elif names:
                sessions.atomically(connection, partial(staged.move_named, names))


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
            self.staged.commit()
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
