"""The shop's web server, worker and beat, as child processes of `make demo` and `make run`."""

import os
import signal
import socket
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from types import FrameType
from typing import Self

import django
from django.conf import settings

from harness.processes import Process
from harness.servers import HOST, free_port
lazy from cadence_app import health  # It can be imported only once Django is set up.


class Stopped(Exception):
    """A signal asked this process to end."""

    def __init__(self, number: int) -> None:
        super().__init__(number)
        self.number = number


class Failed(Exception):
    """A process ended, or something awaited did not happen."""


class Stack:
    """Sets Django up and owns the processes. Leaving the block, for any reason, stops them."""

    def __init__(self) -> None:
        os.environ["DJANGO_SETTINGS_MODULE"] = "project.settings"
        django.setup()
        self.port = free_port()
        self.url = f"http://{HOST}:{self.port}"
        self._services: list[Process] = []
        self._cleanup = ExitStack()
        self._signal: int | None = None

    def __enter__(self) -> Self:
        # The handler only takes note, so that no signal can cut a start or a stop short.
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            signal.signal(number, self._note)
        return self

    def __exit__(self, *exc_info: object) -> None:
        self._cleanup.close()

    def start(self) -> None:
        """Migrate, start all three, and wait until beat has had the worker sweep."""
        for alias in settings.DATABASES:
            self._migrate(alias)

        celery, schedule = ("celery", "--app=project"), settings.VAR_DIR / "beat-schedule"
        name = f"--hostname=shop{self.port}@%h"
        worker = self._spawn("worker", *celery, "worker", "-l", "INFO", "--concurrency=2", name)
        beat = self._spawn("beat", *celery, "beat", "-l", "INFO", f"--schedule={schedule}")
        web = self._spawn("web", "django", "runserver", "--noreload", f"{HOST}:{self.port}")
        self._services = [worker, beat, web]
        started = time.time()
        self.wait_for(self._listening, "the web server")
        self.wait_for(lambda: " ready." in worker.output(), "the worker")
        self.wait_for(lambda: _swept_since(started), "the first sweep")

    def wait_for(self, condition: Callable[[], object], what: str, timeout: float = 60) -> None:
        """Poll, giving up at once on a signal or if one of the three has ended."""
        deadline = time.monotonic() + timeout
        while True:
            if self._signal is not None:
                raise Stopped(self._signal)
            for service in self._services:
                if not service.running:
                    raise Failed(f"A process ended unexpectedly.\n{_tail(service)}")
            if condition():
                return
            if time.monotonic() > deadline:
                logs = "\n".join(map(_tail, self._services))
                raise Failed(f"Waited {timeout:g} s for {what}.\n{logs}")
            time.sleep(0.1)

    def _migrate(self, alias: str) -> None:
        migrate = self._spawn("migrate", "django", "migrate", f"--database={alias}")
        self.wait_for(lambda: not migrate.running, "the migrations", timeout=300)
        if migrate.wait() != 0:
            raise Failed(f"The migrations failed:\n{_tail(migrate)}")

    def _spawn(self, name: str, module: str, *arguments: str) -> Process:
        log: Path = settings.VAR_DIR / f"{name}.log"
        command = [sys.executable, "-u", "-m", module, *arguments]
        return self._cleanup.enter_context(Process(command, log=log, cwd=settings.BASE_DIR))

    def _listening(self) -> bool:
        with socket.socket() as probe:
            return probe.connect_ex((HOST, self.port)) == 0

    def _note(self, number: int, frame: FrameType | None) -> None:
        self._signal = number


def _swept_since(moment: float) -> bool:
    last = health.status().last_sweep
    return last is not None and last.timestamp() >= moment


def _tail(process: Process) -> str:
    return "\n".join([f"--- {process.log.name}", *process.output().splitlines()[-20:]])
