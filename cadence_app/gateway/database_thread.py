"""Runs queries in a thread, so that a hanging database holds up neither heartbeats nor SIGTERM."""

from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from queue import SimpleQueue
from threading import Thread
from typing import Any

from django.db import connections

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
                # Close it even if it answers: after a failover its server may be read-only.
                with suppress(Exception):
                    connection.close()
                future.set_exception(error)
