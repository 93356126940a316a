"""Starts `python -m MODULE` by forking a process that has already imported the libraries.

System tests start over a thousand short-lived processes, and importing Django, Celery and a driver
is most of the CPU that each uses. Nothing of Cadence or of a project is imported in advance, and no
settings are read, so each process still sets those up from the beginning.
"""

import atexit
import gc
import os
import runpy
import signal
import socket
import subprocess
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cache
from importlib import import_module
from multiprocessing.connection import Connection
from pathlib import Path
from typing import NamedTuple

LIBRARIES = [
    "celery.app.amqp",
    "celery.app.control",
    "celery.app.trace",
    "celery.apps.beat",
    "celery.apps.worker",
    "celery.bin.celery",
    "celery.worker.consumer",
    "django.core.management.commands.migrate",
    "django.core.serializers.json",
    "django.db.models",
    "django.test",
    "django.urls",
    "kombu.transport.pyamqp",
    "kombu.transport.redis",
    "psutil",
    "psycopg",
    "sqlparse",
]
OPTIONAL_LIBRARIES = ["MySQLdb", "django_mongodb_backend.base", "kombu.transport.SQS"]


class Request(NamedTuple):
    module: str
    arguments: list[str]
    env: dict[str, str]
    cwd: Path
    log: Path


class Fork:
    """The part of `subprocess.Popen` that `Process` uses, for a process in a session of its own."""

    def __init__(
        self, command: Sequence[str], env: Mapping[str, str], cwd: Path, log: Path
    ) -> None:
        _python, _flag, module, *arguments = self._command = command
        self._status: int | None = None
        near, far = socket.socketpair()
        with far:
            socket.send_fds(_server(), [b"."], [far.fileno()])
        self._parent: Connection = Connection(near.detach())
        self._parent.send((module, arguments, dict(env), cwd, log))
        self.pid: int = self._parent.recv()

    def poll(self, timeout: float | None = 0) -> int | None:
        if self._status is None and self._parent.poll(timeout):
            self._status = self._parent.recv()
            self._parent.close()
        return self._status

    def wait(self, timeout: float | None = None) -> int:
        if (status := self.poll(timeout)) is None:
            raise subprocess.TimeoutExpired(self._command, timeout or 0)
        return status

    def send_signal(self, number: int) -> None:
        if self.poll() is None:
            with suppress(ProcessLookupError):
                os.kill(self.pid, number)


@cache
def _server() -> socket.socket:
    """Start the server, which ends when the returned socket is closed."""
    near, far = socket.socketpair()
    with far:
        server = subprocess.Popen(
            [sys.executable, "-u", "-m", __name__],
            stdin=far.fileno(),
            stdout=subprocess.DEVNULL,
            cwd=Path(__file__).parent.parent,
            env=os.environ | {"DJANGO_SETTINGS_MODULE": ""},
            start_new_session=True,
        )
    atexit.register(server.wait)
    atexit.register(near.close)
    return near


def _import_libraries() -> None:
    for name in LIBRARIES:
        import_module(name)
    for name in OPTIONAL_LIBRARIES:
        with suppress(ModuleNotFoundError):
            import_module(name)
    gc.freeze()  # A collection in a fork would copy every page that these objects are on.


def _serve() -> Request:
    """Fork for each request. This returns only in a process that is to run a module."""
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # The kernel then reaps the forks.
    with socket.socket(fileno=os.dup(0)) as requests:
        while descriptors := socket.recv_fds(requests, 1, 1)[1]:
            with Connection(descriptors[0]) as client:
                if os.fork() == 0:
                    return _fork_and_report(client)
    sys.exit()


def _fork_and_report(client: Connection) -> Request:
    """Only a parent can learn an exit status, so this process stays to pass its child's on."""
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    request = Request(*client.recv())
    if (pid := os.fork()) == 0:
        os.setsid()
        client.send(os.getpid())  # After `setsid`, so that the client can signal the group.
        return request
    try:
        client.send(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
    finally:
        os._exit(0)


def _run(request: Request) -> None:
    with open(os.devnull) as nothing, request.log.open("ab") as log:
        for descriptor, file in enumerate([nothing, log, log]):
            os.dup2(file.fileno(), descriptor)
    os.chdir(request.cwd)
    os.environ.clear()
    os.environ.update(request.env)
    sys.path[0] = str(request.cwd)
    sys.argv[1:] = request.arguments
    sys.orig_argv = [sys.executable, "-m", request.module, *request.arguments]
    runpy.run_module(request.module, run_name="__main__", alter_sys=True)


if __name__ == "__main__":
    _import_libraries()
    _run(_serve())
