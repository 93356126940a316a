"""Keeps a worker alive when Redis goes down while the worker holds messages.

Celery 5.7 first discards the broken connection's transport and then closes the connection. The
close tries to put the held messages back through that transport, and the `AttributeError` ends the
worker. Calls are sent ahead of their time, so a worker that serves them nearly always holds some.
"""

from contextlib import suppress
from functools import wraps
from typing import Any

from celery.worker.consumer import Consumer


def closing_quietly(original: Any) -> Any:
    @wraps(original)
    def on_connection_error_after_connected(self: Consumer, exc: Exception) -> Any:
        self.connection.close = _quiet(self.connection.close)
        return original(self, exc)

    return on_connection_error_after_connected


def _quiet(close: Any) -> Any:
    def quiet_close() -> None:
        with suppress(AttributeError):
            close()

    return quiet_close
