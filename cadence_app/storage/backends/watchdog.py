"""Limits how long a PostgreSQL connection waits for an answer, which libpq cannot do.

`statement_timeout` needs the server to be heard, and `tcp_user_timeout` never fires while a proxy
acknowledges packets. So a thread shuts the socket down, and the statement raises as on any other
lost connection.
"""

import os
import socket
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from cadence_app.storage.backends import Connection


class Watchdog:
    """Watches one connection, within a `with` block that may be nested."""

    def __init__(self, connection: Connection, seconds: int) -> None:
        self._connection, self._limit = connection, seconds
        self._depth = self._waited = 0
        connection.execute_wrappers.append(self._execute)
        threading.Thread(target=self._watch, name="cadence-watchdog", daemon=True).start()

    def __enter__(self) -> None:
        self._waited = 0
        self._depth += 1

    def __exit__(self, *_: object) -> None:
        self._depth -= 1

    def _execute(self, run: Callable[..., Any], *arguments: Any) -> Any:
        self._waited = 0
        return run(*arguments)

    def _watch(self) -> None:
        # Seconds are counted and not read off a clock, so that a process that was paused does not
        # blame the server.
        while True:
            time.sleep(1)
            self._waited += 1
            if self._depth and self._waited > self._limit:
                self._waited = 0
                self._hang_up()

    def _hang_up(self) -> None:
        # The connection may be closed or closing, and each driver has its own error for that.
        with (
            suppress(Exception),
            socket.socket(fileno=os.dup(self._connection.connection.fileno())) as same,
        ):
            same.shutdown(socket.SHUT_RDWR)
