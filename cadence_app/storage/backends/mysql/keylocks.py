"""One lock for each key on MySQL, held by whoever makes a call wait under that key.

It stands in for a unique index. InnoDB checks one of those by locking the gaps beside a value, so
that a transaction which armed one key would hold up others, and could deadlock with them. The
rows here hold nothing but the lock, and can be lost without harm.
"""

import time
from collections.abc import Collection, Iterable, Sequence
from itertools import batched
from typing import Any

from django.db import Error, OperationalError

from cadence_app.storage.backends import Connection, sql
from cadence_app.storage.backends.mysql.steps import IDS
from cadence_app.storage.backends.sql import SqlBackend

TABLE = "cadence_app_keylock"
LOCK = f"SELECT 1 FROM {TABLE} WHERE slot = %s FOR UPDATE"
#: InnoDB's default for innodb_lock_wait_timeout.
NAMED_LOCK_SECONDS = 50
#: The error codes with which Percona XtraDB Cluster and MariaDB's Galera refuse GET_LOCK.
FORBIDDEN = (1105, 1235)


def hold_if_known(
    backend: SqlBackend, connection: Connection, slots: Iterable[str | None], wait: bool = True
) -> None:
    """Lock those of the keys that have a lock row.

    A caller must lock a key before that key's calls, or it could not go on to arm the key.
    """
    text = f"SELECT 1 FROM {TABLE} FORCE INDEX (PRIMARY) WHERE slot IN %s FOR UPDATE"
    text += "" if wait else " NOWAIT"
    for some in batched(sorted(set(filter(None, slots))), IDS):
        backend.execute(connection, text, [tuple(some)])


def hold(backend: SqlBackend, connection: Connection, slots: Sequence[str], wait: bool) -> None:
    """Lock the keys until the transaction ends.

    Unless it may `wait`, raise if another transaction holds one.
    """
    if len(slots) == 1 and _hold_one(backend, connection, slots[0], wait):
        return
    if slots:
        if not wait:
            hold_if_known(backend, connection, slots, wait)
        _create(backend, connection, sorted(slots))


def _hold_one(backend: SqlBackend, connection: Any, slot: str, wait: bool) -> bool:
    """Lock one key, and create its row if there is none. Return False if named locks are forbidden.

    Two INSERTs that wait for a third's new row deadlock if that row is rolled back. So every caller
    waits in the SELECT, and a named lock, which nobody waits for, lets one insert at a time.
    """
    if getattr(connection, "cadence_no_named_locks", False):
        return False
    named_lock = f"cadence:{slot}"
    ask = f"SELECT IF(EXISTS({LOCK}{'' if wait else ' NOWAIT'}), 'held', GET_LOCK(%s, 0))"
    deadline = time.monotonic() + NAMED_LOCK_SECONDS
    while time.monotonic() < deadline:
        answer = None
        try:
            if (answer := backend.execute(connection, ask, [slot, named_lock])[0][0]) == "1":
                _create(backend, connection, [slot])
            if answer in ("held", "1"):
                return True
        except Error as error:
            if answer or not any(code in FORBIDDEN for code in error.args[:1]):
                raise
            # The server has undone only this statement, and would refuse RELEASE_LOCK too.
            answer, connection.needs_rollback, connection.cadence_no_named_locks = "0", False, True
            return False
        finally:
            if answer not in ("held", "0"):  # A signal may have come before the answer was read.
                _release(connection, named_lock)
        time.sleep(0.001)
    raise OperationalError("Another connection has been arming this key for too long.")


def _release(connection: Connection, named_lock: str) -> None:
    try:
        # This uses the driver's cursor, because Django's refuses all work in a transaction that has
        # failed.
        with connection.wrap_database_errors, connection.connection.cursor() as cursor:
            cursor.execute("DO RELEASE_LOCK(%s)", [named_lock])
    except Error:
        connection.close()


def _create(backend: SqlBackend, connection: Connection, slots: Sequence[str]) -> None:
    rows = ", ".join(["(%s)"] * len(slots))
    text = f"INSERT INTO {TABLE} VALUES {rows} ON DUPLICATE KEY UPDATE slot = slot"
    backend.execute(connection, text, slots)


def forget(backend: SqlBackend, connection: Connection, slots: Collection[str]) -> None:
    """Delete the locks of those keys that have no call left."""
    if slots:
        used = f"SELECT DISTINCT slot FROM {sql.table(connection)} WHERE slot IN %s"
        slots = set(slots) - {row[0] for row in backend.execute(connection, used, [tuple(slots)])}
    lock = f"SELECT slot FROM {TABLE} WHERE slot IN %s FOR UPDATE SKIP LOCKED"
    if slots and (free := backend.execute(connection, lock, [tuple(slots)])):
        # The primary key is forced, or on a small table the DELETE would scan, and wait for the
        # rows that were skipped.
        delete = f"DELETE {TABLE} FROM {TABLE} FORCE INDEX (PRIMARY) WHERE slot IN %s"
        backend.execute(connection, delete, [tuple(row[0] for row in free)])
