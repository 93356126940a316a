"""The database connection for Cadence's own statements.

Celery closes Django's connections around every task, and a task may hold a transaction open on
them. So each worker process keeps one of its own, shared by its threads. So does a loop that
only sweeps. These connections give up on a server that has gone silent. Any other process, tests
included, uses Django's.
"""

import logging
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar

from django.db import Error, connections

from cadence_app import runtime
from cadence_app.core import tenants
from cadence_app.core.forks import register_at_fork
from cadence_app.storage.backends import Connection, get_backend

log = logging.getLogger("cadence_app.databases")

#: An error that comes after this long is logged here, as most callers try again without a word.
SLOW_SECONDS = 3

#: Set while this process is a worker, or one of its children.
in_worker = threading.Event()
#: True in a loop that sweeps outside a worker, as beat's does.
in_sweep_loop = ContextVar("cadence_in_sweep_loop", default=False)

_lock = threading.RLock()
_open: dict[str, Connection] = {}
# Closing a parent's connection in a child, even by garbage collection, could end the session.
_inherited: list[Connection] = []


@contextmanager
def internal_connection(alias: str) -> Iterator[str]:
    """Yield the alias to use in place of `alias`. Within the block no tenant's rows are hidden."""
    unattended = in_worker.is_set() or in_sweep_loop.get()
    if not unattended and runtime.current().can_use_djangos_connection(alias):
        with tenants.all_tenants.set(True), get_backend(connections[alias]).errors():
            yield alias
        return
    with _lock:
        connection = _open.get(alias) or _open.setdefault(alias, _connect(alias))
        connections[connection.alias] = connection
        began = time.monotonic()
        try:
            with tenants.all_tenants.set(True), get_backend(connection).watch(connection):
                yield connection.alias
        except Error as error:
            if (waited := time.monotonic() - began) >= SLOW_SECONDS:
                log.warning("The database %r gave no answer in %.0f s: %r", alias, waited, error)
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
