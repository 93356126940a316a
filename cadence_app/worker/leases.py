"""Keeps the leases of this process's running calls alive."""

import os
import secrets
import socket
from contextlib import suppress
from typing import NamedTuple

from cadence_app.core import clock
from cadence_app.core.conf import conf
from cadence_app.core.forks import register_at_fork
from cadence_app.storage import statements
from cadence_app.storage.connection import in_worker, internal_connection
from cadence_app.worker.background import background


class Lease(NamedTuple):
    """Calls that started together. A version starts once, so this names their attempt."""

    alias: str
    version: int
    ids: tuple[str, ...]


def process_prefix(pid: int) -> str:
    return f"{socket.gethostname()[:200]}:{pid}:"


class Leases:
    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self.worker = process_prefix(os.getpid()) + secrets.token_hex(3)
        self._held: list[Lease] = []
        self._beating = False

    def hold(self, held: Lease) -> None:
        """Until as many calls of `let_go`."""
        self._held.append(held)
        if not self._beating and in_worker.is_set():
            self._beating = True
            background.submit(self._renew, conf().heartbeat / clock.SECOND)

    def release(self, held: Lease) -> None:
        with suppress(ValueError):  # A forked process holds nothing.
            self._held.remove(held)

    def _renew(self) -> None:
        for alias, version, ids in self._held.copy():
            with internal_connection(alias) as using:
                lease_end = clock.now() + conf().lease
                statements.renew(using, lease_end=lease_end, ids=ids, version=version)
        background.submit(self._renew, conf().heartbeat / clock.SECOND)


leases = Leases()
register_at_fork(after_in_child=leases.reset)
