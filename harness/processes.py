"""A child process with its own process group and log, signalled only by id."""

import atexit
import os
import signal
import subprocess
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO, Self

import psutil

from harness.forkserver import Fork
from harness.waiting import PATIENCE, wait_for


class Process:
    """Runs `command` with its output appended to `log`. It can be started again once it has ended.

    `env` is added to this process's environment; other options go to `subprocess.Popen`.
    """

    def __init__(
        self,
        command: Sequence[str | Path],
        *,
        log: Path,
        env: Mapping[str, str] | None = None,
        **options: Any,
    ) -> None:
        self.command = [str(part) for part in command]
        self.log = log
        self.env = {**os.environ, **(env or {})}
        self._options = options
        self._popen: subprocess.Popen[bytes] | Fork | None = None
        self._log_offset = 0

    def __enter__(self) -> Self:
        return self.start()

    def __exit__(self, *exc_info: object) -> None:
        self.stop()

    @property
    def pid(self) -> int:
        return self._started().pid

    @property
    def running(self) -> bool:
        return self._popen is not None and self._popen.poll() is None

    def start(self) -> Self:
        if self.running:
            raise RuntimeError(f"{self.log.stem} is already running.")
        with self.log.open("ab") as log:
            self._log_offset = log.tell()
            self._popen = self._spawn(log)
        atexit.register(self.kill)
        return self

    def output(self) -> str:
        """What it has written since it was last started."""
        return self.log.read_bytes()[self._log_offset :].decode(errors="replace")

    def wait_until(self, ready: Callable[[], object], what: str, timeout: float = PATIENCE) -> None:
        """Wait for `ready()`, and fail at once, with the log, if the process ends first."""
        try:
            wait_for(lambda: not self.running or ready(), what, timeout=timeout)
        except TimeoutError as error:
            error.add_note(self.output()[-4000:])
            raise
        if not self.running:
            raise RuntimeError(f"{self.log.stem} ended before {what}:\n{self.output()[-4000:]}")

    def wait_for_output(self, text: str, timeout: float = PATIENCE) -> None:
        self.wait_until(lambda: text in self.output(), f"{text!r} in {self.log.name}", timeout)

    def wait(self, timeout: float = PATIENCE) -> int:
        """Wait for it to end, and return its exit status."""
        return self._started().wait(timeout)

    def family(self) -> list[psutil.Process]:
        """The process and its descendants, parent first."""
        if not self.running:
            return []
        try:
            parent = psutil.Process(self.pid)
            return [parent, *parent.children(recursive=True)]
        except psutil.NoSuchProcess:  # A fork has just ended, and its status is on the way.
            return []

    def send(self, number: signal.Signals) -> None:
        """Signal the process alone, as a service manager would."""
        self._started().send_signal(number)

    def freeze(self) -> None:
        self._signal_family(signal.SIGSTOP)

    def thaw(self) -> None:
        self._signal_family(signal.SIGCONT)

    def stop(self, number: signal.Signals = signal.SIGTERM, timeout: float = 20) -> None:
        """Ask it to end, then kill whatever is left."""
        if self.running:
            self.thaw()
            self.send(number)
            with suppress(subprocess.TimeoutExpired):
                self.wait(timeout)
        self.kill()

    def kill(self) -> list[int]:
        """`kill -9` the process and its descendants; return their ids once they are all dead."""
        if self._popen is None:
            return []
        self.freeze()  # So that none forks, or sees another die.
        family = self._signal_family(signal.SIGKILL)
        self._popen.wait()
        wait_for(lambda: all(map(_dead, family)), f"{self.log.stem} to die", interval=0.005)
        self._popen = None  # Its id may now be given to a stranger.
        atexit.unregister(self.kill)
        return [member.pid for member in family]

    def _spawn(self, log: BinaryIO) -> subprocess.Popen[bytes] | Fork:
        return subprocess.Popen(
            self.command,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=subprocess.STDOUT,
            start_new_session=True,
            env=self.env,
            **self._options,
        )

    def _signal_family(self, number: signal.Signals) -> list[psutil.Process]:
        # The group reaches orphans; the tree reaches children with a group of their own,
        # as PostgreSQL's are.
        family = self.family()
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self.pid, number)
        for member in family:
            with suppress(psutil.NoSuchProcess):
                member.send_signal(number)
        return family

    def _started(self) -> subprocess.Popen[bytes] | Fork:
        if self._popen is None:
            raise RuntimeError(f"{self.log.stem} is not started.")
        return self._popen


class ForkedProcess(Process):
    """A `python -m MODULE` command that `harness.forkserver` starts. Its one option is `cwd`."""

    def _spawn(self, log: BinaryIO) -> Fork:
        return Fork(self.command, self.env, log=self.log, **self._options)


def _dead(process: psutil.Process) -> bool:
    try:
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True
