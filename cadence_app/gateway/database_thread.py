"""Runs queries in a thread, so that a hanging database holds up neither heartbeats nor SIGTERM."""

from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from queue import SimpleQueue
from threading import Thread
from typing import Any

from django.db import connections

from cadence_app.storage.backends import get_backend
from cadence_app.storage.databases import alias_for


class DatabaseThread:
    """A daemon thread. An executor would not do, because Python waits for its threads at exit."""

    def __init__(self) -> None:
        self._alias = alias_for(None)
        self._jobs: SimpleQueue[tuple[Callable[[], Any], Future[Any]]] = SimpleQueue()
        Thread(target=self._work, name="cadence-gateway", daemon=True).start()

    def submit[T](self, job: Callable[[], T]) -> Future[T]:
        future: Future[T] = Future()
        self._jobs.put((job, future))
        return future

    def _work(self) -> None:
        # Like a worker's, this connection commits by itself and gives up on a silent server.
        backend = get_backend(connections[self._alias])
        connection = backend.new_internal_connection(connections[self._alias])
        connection.alias, connections[self._alias] = self._alias, connection
        while True:
            job, future = self._jobs.get()
            if not future.set_running_or_notify_cancel():
                continue
            try:
                with backend.watch(connection):
                    result = job()
                future.set_result(result)
            except Exception as error:
                # Close it even if it answers: after a failover its server may be read-only.
                with suppress(Exception):
                    connection.close()
                future.set_exception(error)
