"""The thread that uses the database, so that one which hangs stops no heartbeat, and no SIGTERM."""

from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from queue import SimpleQueue
from threading import Thread
from typing import Any, TypeVar

from django.db import connections

from cadence_app.storage.databases import alias_for

T = TypeVar("T")


class Clerk:
    """Not an executor, whose threads Python waits for at exit."""

    def __init__(self) -> None:
        self._alias = alias_for(None)
        self._jobs: SimpleQueue[tuple[Callable[[], Any], Future[Any]]] = SimpleQueue()
        Thread(target=self._work, name="cadence-gateway", daemon=True).start()

    def submit(self, job: Callable[[], T]) -> Future[T]:
        future: Future[T] = Future()
        self._jobs.put((job, future))
        return future

    def _work(self) -> None:
        connection = connections[self._alias]
        # Otherwise a message would be acknowledged with nobody to commit its row.
        connection.settings_dict = connection.settings_dict | {"AUTOCOMMIT": True}
        while True:
            job, future = self._jobs.get()
            if not future.set_running_or_notify_cancel():
                continue
            try:
                future.set_result(job())
            except Exception as error:
                # Even one that still answers: after a failover it may lead to a read-only server.
                with suppress(Exception):
                    connection.close()
                future.set_exception(error)
