"""MongoDB's transactions, of which Cadence opens one only for many calls, or for a schedule.

A transaction outlives a process that is killed, by up to a minute, so no statement uses one.
"""

import random
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from django.db import DatabaseError, IntegrityError, OperationalError
from django.db.transaction import TransactionManagementError
from pymongo.errors import (
    BulkWriteError,
    DuplicateKeyError,
    OperationFailure,
    PyMongoError,
    ServerSelectionTimeoutError,
)

#: The server's default limit on how long a transaction lasts, and so on how long it can block
#: another.
LIFETIME_SECONDS = 60
CONFLICT, DUPLICATE = 112, 11000


@contextmanager
def errors() -> Iterator[None]:
    """Turn PyMongo's errors into Django's.

    django-mongodb-backend lets some of them through, and leaves the others without a text.
    """
    try:
        yield
    except DuplicateKeyError as error:
        raise IntegrityError(str(error)) from error
    except BulkWriteError as error:
        # The error's own text would quote the documents, and so the calls' arguments.
        causes = error.details["writeErrors"] or error.details["writeConcernErrors"]
        kind = IntegrityError if causes[0]["code"] == DUPLICATE else OperationalError
        labels = {"errorLabels": error.details.get("errorLabels", [])}
        cause = OperationFailure(causes[0]["errmsg"], causes[0]["code"], labels)
        raise kind(causes[0]["errmsg"]) from cause
    except PyMongoError as error:
        raise OperationalError(str(error)) from error
    except DatabaseError as error:
        error.args = error.args or (str(error.__cause__),)
        raise


def is_transient(error: BaseException | None) -> bool:
    """Return whether another's write, or a change of primary, undid the transaction."""
    if isinstance(error, ServerSelectionTimeoutError):
        return False  # PyMongo has waited for as long as the project allows.
    return isinstance(error, PyMongoError) and error.has_error_label("TransientTransactionError")


def is_conflict(error: BaseException | None) -> bool:
    return isinstance(error, OperationFailure) and error.code == CONFLICT


def current(connection: Any) -> Any:
    """Return the session of the open transaction, or None.

    django-mongodb-backend keeps its session after a failed commit, so the session is checked too.
    """
    session = connection.session
    return session if session and session.in_transaction else None


@contextmanager
def atomic(connection: Any) -> Iterator[None]:
    """Open a transaction, or join the one that is open.

    django-mongodb-backend's own `atomic` is not used, because its commit raises inside Django's.
    """
    if session := current(connection):
        try:
            yield
        except BaseException:
            session.commit_transaction = _refuse_to_commit
            raise
        return
    outer = connection.in_atomic_block_mongo, connection.run_on_commit
    with errors(), connection.database.client.start_session() as session:
        connection.session = session
        connection.in_atomic_block_mongo, connection.run_on_commit = True, []
        try:
            with session.start_transaction():
                yield
        finally:
            connection.session, hooks = None, connection.run_on_commit
            connection.in_atomic_block_mongo, connection.run_on_commit = outer
    for _, hook, robust in hooks:
        connection.on_commit(hook, robust)


def _refuse_to_commit() -> None:
    """Raise one of Django's errors in place of a commit.

    django-mongodb-backend rolls back on those. On one of PyMongo's it keeps a spent session.
    """
    raise TransactionManagementError(
        "Storing calls or a schedule failed part-way. MongoDB has no savepoints, so the whole "
        "transaction is rolled back."
    )


def atomically[T](connection: Any, work: Callable[[], T]) -> T:
    """Run `work` in a transaction, and start again after a conflict.

    Unlike a transaction in SQL, one in MongoDB cannot wait for another.
    """
    deadline = time.monotonic() + (0 if current(connection) else LIFETIME_SECONDS)
    while True:
        try:
            with atomic(connection):
                return work()
        except DatabaseError as error:
            if not is_transient(error.__cause__) or time.monotonic() >= deadline:
                raise
        time.sleep(random.uniform(0, 0.05))
