"""Makes the steps of one change a transaction, unless they are in one already."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from django.db import Error, transaction


@contextmanager
def ensure_transaction(connection: Any) -> Iterator[None]:
    """Run the block in a transaction, and begin one if none is open.

    Django's `atomic` would take one more round trip, to turn autocommit off and on.
    """
    if getattr(connection, "cadence_begun", False):
        yield
    elif not connection.get_autocommit():
        with transaction.mark_for_rollback_on_error(connection.alias):
            yield
    else:
        try:
            connection.cadence_begun = True
            with connection.cursor() as cursor:
                cursor.execute("BEGIN")
            yield
            connection.commit()
        except BaseException:
            try:
                connection.rollback()
            except Error:
                connection.close()
            raise
        finally:
            connection.cadence_begun = False
