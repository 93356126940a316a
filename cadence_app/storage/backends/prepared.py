"""Prepares a statement on PostgreSQL while a connection runs it many times a second.

Planning costs more than running most of Cadence's statements. But a prepared statement lives in
one server session, which a pooler may swap, and its plan may date from when the table was tiny. So
only a direct connection prepares, and only for a second at a time.
"""

import time
from collections import Counter
from itertools import count
from typing import Any
from weakref import WeakKeyDictionary

from django.db.backends.base.base import BaseDatabaseWrapper

HOT = 20
SECONDS = 1.0
#: With any of these options, the driver or a pool may drop prepared statements unasked.
MANAGED = frozenset({"server_side_binding", "prepare_threshold", "cursor_factory", "pool"})

_numbers = count()


class Session:
    def __init__(self, allowed: bool) -> None:
        #: Whether no pooler is in between. It is None until a statement is first run often enough
        #: to prepare.
        self.direct: bool | None = None if allowed else False
        self.uses: Counter[str] = Counter()
        self.ready: dict[str, str] = {}
        self.until = 0.0

    def text_for(self, connection: BaseDatabaseWrapper, text: str) -> str:
        if (now := time.monotonic()) > self.until:
            self.until = now + SECONDS
            self.uses.clear()
            self.ready.clear()
        if text in self.ready:
            return self.ready[text]
        self.uses[text] += 1
        if self.uses[text] == HOT:
            with connection.wrap_database_errors, connection.connection.cursor() as cursor:
                self._prepare(cursor, text)
        return text

    def _prepare(self, cursor: Any, text: str) -> None:
        if self.direct is None:
            # A pooler makes up the process id that it announces to its clients.
            cursor.execute("SELECT pg_backend_pid()")
            self.direct = cursor.fetchone()[0] == cursor.connection.info.backend_pid
        if not self.direct:
            return
        if not self.ready:
            cursor.execute("SELECT name FROM pg_prepared_statements WHERE name ~ '^cadence_\\d+$'")
            for (stale,) in cursor.fetchall():
                cursor.execute(f"DEALLOCATE {stale}")
        name, arity = f"cadence_{next(_numbers)}", text.count("%s")
        numbered = text % tuple(f"${number + 1}" for number in range(arity))
        cursor.execute(f"PREPARE {name} AS {numbered}")
        self.ready[text] = f"EXECUTE {name}({', '.join(['%s'] * arity)})"


_sessions: WeakKeyDictionary[Any, Session] = WeakKeyDictionary()


def text_for(connection: BaseDatabaseWrapper, text: str) -> str:
    """Return `text`, or an EXECUTE that takes the same parameters."""
    session = _sessions.get(connection.connection)
    if session is None:
        allowed = MANAGED.isdisjoint(connection.settings_dict["OPTIONS"])
        session = _sessions[connection.connection] = Session(allowed)
    if session.direct is False or connection.queries_logged or connection.needs_rollback:
        return text
    return session.text_for(connection, text)
