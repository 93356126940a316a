"""One decorator for a transaction on any database. A shop on SQL alone would use Django's."""

import random
import time
from collections.abc import Callable
from functools import partial, wraps
from typing import Any, ParamSpec, TypeVar

from django.db import DEFAULT_DB_ALIAS, DatabaseError, connections, transaction

P = ParamSpec("P")
T = TypeVar("T")

RETRY_SECONDS = 10


def atomic[**P, T](function: Callable[P, T]) -> Callable[P, T]:
    """On MongoDB the function may run again, so it must change nothing but the database."""

    @wraps(function)
    def wrapper(*args: P.args, **kwargs: P.kwargs) -> T:
        connection = connections[DEFAULT_DB_ALIAS]
        if connection.vendor == "mongodb":  # Where Django's `atomic` does nothing.
            return _on_mongodb(connection, partial(function, *args, **kwargs))
        with transaction.atomic():
            return function(*args, **kwargs)

    return wrapper


def _on_mongodb[T](connection: Any, work: Callable[[], T]) -> T:
    """Where SQL would wait for another writer, MongoDB aborts, and the work starts over."""
    # Not installed in a shop on SQL.
    from django_mongodb_backend.transaction import atomic
    from pymongo.errors import PyMongoError

    if connection.in_atomic_block_mongo:
        return work()  # There are no savepoints, so only the outermost block can start over.
    give_up = time.monotonic() + RETRY_SECONDS
    while True:
        try:
            with atomic():
                return work()
        except (DatabaseError, PyMongoError) as error:
            _forget_failed_commit(connection)
            cause = error if isinstance(error, PyMongoError) else error.__cause__
            # Only this label promises that nothing was committed.
            aborted = isinstance(cause, PyMongoError) and cause.has_error_label(
                "TransientTransactionError"
            )
            if not aborted or time.monotonic() > give_up:
                raise
        time.sleep(random.uniform(0, 0.05))


def _forget_failed_commit(connection: Any) -> None:
    """The backend keeps the spent session, and would run the next block outside a transaction."""
    if connection.session is not None:
        connection.session.end_session()
        connection.session = None
        connection.run_on_commit = []
