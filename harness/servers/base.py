"""What every throwaway server can do."""

import os
import pwd
import secrets
import shutil
import signal
import socket
import tempfile
from abc import ABC, abstractmethod
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, Self

from harness.processes import Process

HOST = "127.0.0.1"

_reservations: list[socket.socket] = []


def free_port() -> int:
    """A free port below the ephemeral range, so no client takes it while its server is down.

    This process keeps the UDP port of that number, so that tests beside it do not choose it either.
    """
    while True:
        port = 16_000 + secrets.randbelow(9_000)
        with socket.socket() as probe, socket.socket(type=socket.SOCK_DGRAM) as reservation:
            try:
                reservation.bind((HOST, port))
                probe.bind((HOST, port))
            except OSError:
                continue
            _reservations.append(reservation.dup())
        return port


class Server(ABC):
    stop_signal = signal.SIGTERM
    celery: dict[str, Any] = {}
    """The Celery settings that a deployment on this server needs."""
    env: dict[str, str] = {}
    """The environment that its processes need."""

    def __init__(self) -> None:
        self.name = type(self).__name__.lower()
        self.port = free_port()
        self.directory = Path(tempfile.mkdtemp(prefix=f"cadence-{self.name}-"))
        self.log = self.directory / f"{self.name}.log"
        try:
            self.process = self._prepare()
        except BaseException:
            shutil.rmtree(self.directory)
            raise

    def __enter__(self) -> Self:
        try:
            return self.start()
        except BaseException:
            self.close()
            raise

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    @property
    @abstractmethod
    def url(self) -> str: ...

    @property
    def pid(self) -> int:
        return self.process.pid

    def start(self) -> Self:
        """Start it and wait until it answers."""
        self.process.start().wait_until(self._answers, f"{self.name} to answer", timeout=120)
        return self

    def stop(self) -> None:
        self.process.stop(self.stop_signal)

    def kill(self) -> None:
        self.process.kill()

    def restart(self) -> None:
        self.stop()
        self.start()

    def freeze(self) -> None:
        """Keep every connection open and answer none."""
        self.process.freeze()

    def thaw(self) -> None:
        self.process.thaw()

    def revive(self) -> None:
        """Undo a freeze, stop or kill, if there was one."""
        if self.process.running:
            self.thaw()
        else:
            self.start()

    def close(self) -> None:
        self.stop()
        shutil.rmtree(self.directory, ignore_errors=True)

    def _owner(self) -> dict[str, Any]:
        """`Popen` options for a server that refuses to run as root: root hands over to `nobody`."""
        if os.geteuid() != 0:
            return {}
        nobody = pwd.getpwnam("nobody")
        os.chown(self.directory, nobody.pw_uid, nobody.pw_gid)
        return {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}

    @abstractmethod
    def _prepare(self) -> Process:
        """Write the server's files, and return its process, not yet started."""

    @abstractmethod
    def _answers(self) -> bool: ...


class Database(Server):
    """A server of databases. Keyword arguments are its own configuration options."""

    def __init__(self, **config: object) -> None:
        self._config = config
        super().__init__()

    @abstractmethod
    def url_of(self, name: str) -> str: ...

    @abstractmethod
    def create_database(self, name: str, template: str | None = None) -> str:
        """Create a database, empty or as a copy of `template`, and return its URL."""

    @abstractmethod
    def drop_database(self, name: str) -> None: ...

    @abstractmethod
    def read_only(self, name: str) -> AbstractContextManager[None]:
        """Within the block the database takes no writes, as during a failover."""
