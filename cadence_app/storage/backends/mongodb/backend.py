"""What Cadence asks of a database, on MongoDB."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, suppress
from itertools import batched
from typing import Any
from uuid import UUID

from bson import DatetimeMS
from django.core.exceptions import EmptyResultSet
from django.db import Error, connections
from django.db.models import Q
from django.db.models.expressions import Col
from django.db.models.lookups import Exact, In
from pymongo import ReadPreference
from pymongo.errors import DuplicateKeyError

from cadence_app.models.call import DelayedCall
from cadence_app.models.states import State
from cadence_app.storage import statements, transitions
from cadence_app.storage.backends.base import Bulk, answer_timeout
from cadence_app.storage.backends.find_then_update import ON_CONFLICT, FindThenUpdateBackend
from cadence_app.storage.backends.mongodb import documents, mql, sessions, staging, writes
from cadence_app.storage.backends.mongodb.documents import IDS, collection, read
from cadence_app.storage.backends.mongodb.mql import Document
from cadence_app.storage.backends.mongodb.rows import MongoRows
from cadence_app.storage.backends.mongodb.sorting import SortsFirst
from cadence_app.storage.backends.mongodb.steps import Steps, change, steps_of
from cadence_app.storage.backends.mongodb.writes import COLLECTION, Write
from cadence_app.storage.compiled import Row, Select, Update, Values
from cadence_app.storage.inserts import NewCall, OnConflict, Submit
from cadence_app.storage.selection import Calls, is_plain, with_ids
from cadence_app.storage.transitions import Change


def _names_in(calls: Calls) -> list[str] | None:
    """Return the keys, owners or slots that a queryset is limited to, or None if it is not."""
    where: Any = calls.query.where
    for part in where.children if where.connector == "AND" and not where.negated else ():
        is_on_column = isinstance(part, Exact | In) and isinstance(part.lhs, Col)
        if is_on_column and part.rhs_is_direct_value():
            given = part.rhs if isinstance(part, In) else [part.rhs]
            if part.lhs.target.name == "id":
                return []  # Nobody knows the id of a staged call.
            if part.lhs.target.name in staging.NAMING:
                return [each.hex if isinstance(each, UUID) else each for each in given]
    return None


class MongoDB(FindThenUpdateBackend):
    rows = MongoRows()

    # Statements.

    def compile(self, connection: Any, statement: Update, one_id: bool) -> Steps:
        return steps_of(connection, statement)

    def update(self, connection: Any, statement: Update, values: Values) -> list[Row]:
        with sessions.errors():
            if not statement.skip_locked and ("slot" in values or "slots" in values):
                slots = values["slots"] if "slots" in values else [values["slot"]]
                staging.move_first(connection, mql.hexes(slots))
            if not statement.one_row:
                return super().update(connection, statement, values)
            steps = statement.compiled(connection)
            write = Write(connection, steps.where(values), steps.changes(values), wait=True)
            return [steps.returning.row(each) for each in write.one(None, steps.returning.fields)]

    def update_one(self, connection: Any, statement: Update, values: Values) -> bool:
        steps = statement.compiled(connection)
        where = {"_id": mql.hexes(values["ids"])[0], **steps.where(values)}
        with sessions.errors():
            session = sessions.current(connection)
            result = collection(connection).update_one(
                where, steps.changes(values), session=session
            )
        return bool(result.matched_count)

    def candidates(
        self, connection: Any, statement: Update, values: Values, skip: int, limit: int
    ) -> list[str]:
        where = statement.compiled(connection).where(values)
        order = [(name, 1) for name in statement.order]
        page = {"sort": order, "skip": skip, "limit": limit} if limit else {}
        return read(connection, "_id", where, **page)

    def change(
        self, connection: Any, statement: Update, values: Values, ids: Sequence[str]
    ) -> list[Row]:
        return change(connection, statement, values, ids)

    def compile_select(self, connection: Any, statement: Select, where: Q) -> Any:
        filled = mql.template(mql.condition(connection, Change(where, {})))
        order = [(name.lstrip("-"), -1 if name[0] == "-" else 1) for name in statement.order]
        return filled, mql.Projection(connection, statement.columns), order

    def select(self, connection: Any, compiled: Any, values: Values) -> list[Row]:
        where, columns, order = compiled
        page = {"sort": order, "skip": values["skip"], "limit": values["limit"]}
        with sessions.errors():
            found = documents.find(connection, where(values), columns.fields, **page)
            return list(map(columns.row, found))

    def delete_finished(self, connection: Any, before: int, limit: int) -> int:
        old = {"finished_at": {"$lt": before}}
        with sessions.errors():
            ids = read(connection, "_id", old, sort=[("finished_at", 1)], limit=limit)
            return writes.Delete(connection, old, {}, wait=False).many(ids)

    # New calls.

    def insert(self, connection: Any, new: NewCall, on_conflict: OnConflict | None) -> Row | None:
        with sessions.errors():
            while True:
                if on_conflict:
                    for survivor in self.update(connection, ON_CONFLICT[on_conflict], new):
                        return survivor
                try:
                    documents.add_one(connection, new)
                    return None
                except DuplicateKeyError:  # Another caller has just armed the key.
                    if sessions.current(connection) or not on_conflict:
                        raise

    def add(self, connection: Any, calls: Sequence[NewCall], submit: Submit) -> None:
        with sessions.errors():
            documents.add(connection, calls)

    def add_or_replace(self, connection: Any, calls: Sequence[NewCall], submit: Submit) -> None:
        with sessions.errors():
            documents.add_or_replace(connection, calls)

    def bulk(self, connection: Any) -> AbstractContextManager[Bulk]:
        return staging.bulk(connection)

    def resume_bulk(self, connection: Any) -> bool:
        return staging.take_over(connection)

    # Querysets.

    def adapt(self, compiler: Any) -> None:
        compiler.query_class = SortsFirst

    def _parts(self, calls: Calls) -> list[Calls]:
        """Return querysets that select the same calls, each with only plain conditions."""
        staging.move_first(connections[calls.db], _names_in(calls))
        if is_plain(calls):
            return [calls]
        ids = list(calls.values_list("pk", flat=True))
        return [with_ids(calls, some) for some in batched(ids, IDS)]

    def apply(self, change: Change, calls: Calls) -> int:
        connection: Any = connections[calls.db]
        changes, count = mql.changes(connection, change.set), 0
        with sessions.errors():
            for part in self._parts(calls):
                query: Any = part.filter(change.where).query
                with suppress(EmptyResultSet):
                    where = query.where.as_mql(query.get_compiler(calls.db), connection)
                    count += Write(connection, where, changes, wait=True).everywhere()
        return count

    def cancel(self, calls: Calls, now: int) -> int:
        count = 0
        with sessions.errors():
            for part in self._parts(calls):
                count += self.apply(transitions.cancel(now), part)
                # What is left is running, or was a moment ago.
                left = part.filter(transitions.IS_LIVE).order_by().values_list("pk", flat=True)
                rows = statements.cancel_id(calls.db, now=now, ids=[pk.hex for pk in left])
                count += sum(row[-1] == State.CANCELLED for row in rows)
        return count

    def unblocked(self, using: str) -> Q:
        # A subquery can use no partial index, so it would read the whole collection for each call.
        running = DelayedCall._base_manager.using(using).filter(
            region__gte=0, state=State.RUNNING, wake_at__gte=0, slot__isnull=False
        )
        return ~Q(slot__in=list(running.values_list("slot", flat=True)))

    # Transactions.

    def nowait(self, connection: Any) -> AbstractContextManager[None]:
        return sessions.errors()  # Reads never wait, and statements know whether they may.

    def nowait_atomic(self, connection: Any) -> AbstractContextManager[None]:
        return sessions.atomic(connection)

    def is_lock_conflict(self, error: Error) -> bool:
        return sessions.is_conflict(error.__cause__) or super().is_lock_conflict(error)

    def atomically[T](self, connection: Any, work: Callable[[], T]) -> T:
        return sessions.atomically(connection, work)

    def hold_keys(self, connection: Any, slots: Sequence[str], wait: bool = True) -> None:
        if wait:
            with sessions.errors():
                staging.move_first(connection, mql.hexes(slots))

    # Connections.

    def errors(self) -> AbstractContextManager[None]:
        return sessions.errors()

    def _hello(self, connection: Any) -> Document:
        with sessions.errors():
            return dict(connection.database.command("hello"))

    def now(self, connection: Any) -> float:
        return int(DatetimeMS(self._hello(connection)["localTime"])) / 1000

    def holds_calls(self, connection: Any) -> bool:
        # These three are what a test forbids on the databases that it does not name.
        connection.cursor()
        with sessions.errors():
            connection.ensure_connection()
            connection.get_collection(COLLECTION)
            has_table = COLLECTION in connection.introspection.table_names()
        return has_table and bool(self._hello(connection)["isWritablePrimary"])

    def internal_options(self, options: dict[str, Any]) -> dict[str, Any]:
        # With these limits, three tries outlast an election, which takes about 12 s.
        limits = {"serverSelectionTimeoutMS": 5000, "connectTimeoutMS": 5000}
        return limits | {"socketTimeoutMS": 1000 * answer_timeout()} | options

    def new_internal_connection(self, original: Any) -> Any:
        connection: Any = super().new_internal_connection(original)
        # django-mongodb-backend keeps a client for each alias, and the one that it has may belong
        # to the parent process.
        connection._connection_pools = {}
        return connection

    def disconnect(self, connection: Any) -> None:
        connection.close_pool()

    def mistakes(self, connection: Any) -> Iterator[tuple[str, str]]:
        hello, database = self._hello(connection), connection.database
        if "setName" not in hello and hello.get("msg") != "isdbgrid":
            yield (
                "Calls need a MongoDB replica set, as a standalone server has no transactions.",
                "Start mongod with --replSet and run rs.initiate(). One member is enough.",
            )
        if database.read_preference != ReadPreference.PRIMARY:
            yield "Calls must be read from MongoDB's primary.", "Remove readPreference."
        if not database.write_concern.acknowledged:
            yield "Calls need MongoDB to acknowledge their writes.", "Remove w=0."
