"""Keeps the leases of this process's running calls alive."""

import os
import secrets
import socket
from contextlib import suppress
from typing import NamedTuple

from django.db import Error

from cadence_app.core import clock
from cadence_app.core.conf import conf
from cadence_app.core.forks import register_at_fork
from cadence_app.storage import statements
from cadence_app.storage.connection import in_worker, internal_connection
from cadence_app.worker.background import background


class Lease(NamedTuple):
    """The lease of calls that started together. Their version identifies the attempt."""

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
        self._renewing = False

    def hold(self, lease: Lease) -> None:
        """Renew the lease until `release` has been called as often as this."""
        self._held.append(lease)
        if not self._renewing and in_worker.is_set():
            self._renewing = True
            background.submit(self._renew, conf().heartbeat / clock.SECOND)

    def release(self, lease: Lease) -> None:
        with suppress(ValueError):  # A forked process holds nothing.
            self._held.remove(lease)

    def _renew(self) -> None:
        failures: dict[str, Error] = {}
        for alias, version, ids in self._held.copy():
            if alias in failures:
                continue
            try:
                with internal_connection(alias) as using:
                    lease_end = clock.now() + conf().lease
                    statements.renew(using, lease_end=lease_end, ids=ids, version=version)
            except Error as error:
                failures[alias] = error  # The leases in other databases must still be renewed.
        for failure in failures.values():
            raise failure
        background.submit(self._renew, conf().heartbeat / clock.SECOND)


leases = Leases()
register_at_fork(after_in_child=leases.reset)
