"""`harness.site` as real processes on one database and one broker."""

import json
import re
import shutil
import sys
import tempfile
from collections.abc import Mapping
from multiprocessing.managers import BaseManager
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, cast

from harness.processes import ForkedProcess, Process
from harness.record import Record
from harness.servers import Server

if TYPE_CHECKING:
    from harness.site.caller import Caller

ROOT = Path(__file__).parent.parent

INTERNAL_ERROR = re.compile(
    "raised outside body|Unrecoverable error|A write about a call failed"
    "|Task handler raised error: (?!WorkerLostError|TimeLimitExceeded)"
)
"""How Celery and Cadence log an exception that is neither a target's nor a server's."""


class Callers(BaseManager):
    """The near end of `python -m harness.site`."""


Callers.register("Caller")


class Deployment:
    """Starts processes on demand, and kills them all when its block is left.

    `cadence` holds `CADENCE` settings, with durations in seconds; `celery` holds Celery's.
    `env` is given to every process.
    """

    def __init__(
        self,
        database_url: str,
        broker_url: str,
        *,
        cadence: Mapping[str, object] | None = None,
        celery: Mapping[str, object] | None = None,
        env: Mapping[str, str] | None = None,
    ) -> None:
        self.directory = Path(tempfile.mkdtemp(prefix="cadence-site-"))
        self.database_url = database_url
        self.record = Record(self.directory)
        self.processes: list[Process] = []
        self._env = {
            "BROKER_URL": broker_url,
            "DATABASE_URL": database_url,
            "DJANGO_SETTINGS_MODULE": "harness.site.settings",
            "PYTHONUNBUFFERED": "1",
            "SITE_CADENCE": json.dumps(cadence or {}),
            "SITE_CELERY": json.dumps(celery or {}),
            "SITE_DIRECTORY": str(self.directory),
            **(env or {}),
        }

    @classmethod
    def on(
        cls,
        database_url: str,
        broker: Server,
        *,
        cadence: Mapping[str, object] | None = None,
        celery: Mapping[str, Any] | None = None,
        env: Mapping[str, str] | None = None,
    ) -> Self:
        """A deployment that also has the settings and environment that this broker needs."""
        options, given = "broker_transport_options", dict(celery or {})
        given[options] = broker.celery.get(options, {}) | given.get(options, {})
        env = {**broker.env, **(env or {})}
        return cls(database_url, broker.url, cadence=cadence, celery=broker.celery | given, env=env)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        for process in self.processes:
            process.kill()
        shutil.rmtree(self.directory)

    def migrate(self, *options: str) -> None:
        process = self.manage("migrate", "--run-syncdb", *options)
        if process.wait() != 0:
            raise RuntimeError(f"migrate failed:\n{process.output()}")

    def manage(self, *arguments: str, **env: str) -> Process:
        """Start a management command."""
        return self._start(self._name("manage"), "django", *arguments, **env)

    def worker(self, *options: str, concurrency: int = 2, **env: str) -> Process:
        """Start a worker and wait until it is ready."""
        return self._worker("harness.site", f"--concurrency={concurrency}", *options, **env)

    def service(self) -> Process:
        """Start a worker of `harness.service` and wait until it is ready."""
        return self._worker("harness.service", "--pool=solo", DJANGO_SETTINGS_MODULE="")

    def beat(self, *options: str) -> Process:
        name = self._name("beat")
        command = ["celery", "--app=harness.site", "beat", "--loglevel=INFO"]
        return self._start(name, *command, f"--schedule={self.directory / name}", *options)

    def sweeper(self) -> Process:
        return self._start(self._name("sweeper"), "django", "cadence", "sweep", "--forever")

    def caller(self) -> Caller:
        """Start a process that arms and cancels, and return a proxy for it."""
        name = self._name("caller")
        address = str(self.directory / f"{name}.socket")
        self._start(name, "harness.site", address).wait_for_output("caller ready.")
        callers: Any = Callers(address, authkey=b"site")
        callers.connect()
        return cast("Caller", callers.Caller())

    def logs(self) -> dict[str, str]:
        """Everything that each process has written, by the process's name."""
        return {p.log.stem: p.log.read_text(errors="replace") for p in self.processes}

    def internal_errors(self) -> list[str]:
        """Rescue makes up for most of these, so only the logs show them."""
        lines = "".join(self.logs().values()).splitlines()
        return [line for line in lines if INTERNAL_ERROR.search(line)]

    def _worker(self, app: str, *options: str, **env: str) -> Process:
        name = self._name("worker")
        command = ["celery", f"--app={app}", "worker", "--loglevel=INFO", f"--hostname={name}@site"]
        process = self._start(name, *command, *options, **env)
        process.wait_for_output("@site ready.")
        return process

    def _name(self, role: str) -> str:
        return f"{role}{len(self.processes)}"

    def _start(self, name: str, module: str, /, *arguments: str, **env: str) -> Process:
        command = [sys.executable, "-m", module, *arguments]
        env = self._env | env
        # A fork has Django imported, and its interpreter has already read PYTHONPATH.
        can_fork = env["DJANGO_SETTINGS_MODULE"] and "PYTHONPATH" not in env
        kind = ForkedProcess if can_fork else Process
        process = kind(command, log=self.directory / f"{name}.log", env=env, cwd=ROOT)
        self.processes.append(process)
        return process.start()
