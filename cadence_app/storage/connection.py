"""The database connection for Cadence's own statements.

Celery closes Django's connections around every task, and a task may hold a transaction open on
them. So each worker process keeps one of its own, shared by its threads. Any other process, tests
included, uses Django's.
"""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from django.db import Error, connections

from cadence_app import runtime
from cadence_app.core import tenants
from cadence_app.core.forks import register_at_fork
from cadence_app.storage.backends import Connection, get_backend

#: Set while this process is a worker, or one of its children.
in_worker = threading.Event()

_lock = threading.RLock()
_open: dict[str, Connection] = {}
# Closing a parent's connection in a child, even by garbage collection, could end the session.
_inherited: list[Connection] = []


@contextmanager
def internal_connection(alias: str) -> Iterator[str]:
    """Yield the alias to use in place of `alias`. Within the block no tenant's rows are hidden."""
    if not in_worker.is_set() and runtime.current().can_use_djangos_connection(alias):
        with tenants.all_tenants.set(True), get_backend(connections[alias]).errors():
            yield alias
        return
    with _lock:
        connection = _open.get(alias) or _open.setdefault(alias, _connect(alias))
        connections[connection.alias] = connection
        try:
            with tenants.all_tenants.set(True), get_backend(connection).errors():
                yield connection.alias
        except Error:
            # The connection is closed even if it still answers, because after a failover it may
            # lead to a read-only server.
            with suppress(Error):
                connection.close()
            raise


def close_internal_connections() -> None:
    with _lock:
        for connection in _open.values():
            with suppress(Error):
                connection.close()


def _connect(alias: str) -> Connection:
    original = connections[alias]
    connection = get_backend(original).new_internal_connection(original)
    connection.inc_thread_sharing()
    return connection


def _after_fork() -> None:
    global _lock
    _lock = threading.RLock()
    _inherited.extend(_open.values())
    _open.clear()


# A fork waits for the statement in progress, so that the child inherits no held lock.
register_at_fork(
    before=lambda: _lock.acquire(),
    after_in_parent=lambda: _lock.release(),
    after_in_child=_after_fork,
)
