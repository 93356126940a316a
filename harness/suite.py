"""python -m harness.suite [PART ...]: every test, on every database and broker."""

import argparse
import fnmatch
import os
import signal
import sys
import tempfile
import time
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from harness.deployment import ROOT
from harness.processes import Process
from harness.servers import DATABASES, Redis

MEMORY = "/dev/shm"
PAIRS = [
    ("mongodb", "quorum"),
    ("pgbouncer", "sqs"),
    ("mariadb", "rabbitmq"),
    ("postgres", "redis"),
]
SAME_ON_EVERY_DATABASE = [
    "tests/schedules/test_other_dialects.py",
    "tests/system",
    "tests/test_benchmarks.py",
    "tests/test_docs.py",
    "tests/test_embedded.py",
    "tests/test_internals.py",
    "tests/test_manual_names.py",
    "tests/test_start_up.py",
    "tests/testing/test_fresh_project.py",
]
"""These query no database, or make a project of their own on SQLite, so only SQLite's parts run
those that are not system tests."""


@dataclass(frozen=True)
class Part:
    """One run of pytest."""

    name: str
    arguments: list[str]
    database: str | None = None
    """The server to start for it. System tests start their own."""

    @property
    def needs_beat(self) -> bool:
        return self.name.startswith("beat:")


def behaviour(kind: str, database: str, marks: str = "not system") -> Part:
    if database == "sqlite":
        return Part(f"{kind}:{database}", ["-m", marks])
    ignored = [f"--ignore={path}" for path in SAME_ON_EVERY_DATABASE]
    return Part(f"{kind}:{database}", ["-m", marks, *ignored], database)


def system(name: str, marks: str, jobs: int, *arguments: str) -> Part:
    # Tests are handed out one at a time, in order, so that the slow ones start first.
    spread = [f"--numprocesses={jobs}", "--dist=load", "--maxschedchunk=1"]
    # -rP shows the times that the tests print.
    return Part(name, ["tests/system", "-m", f"system and {marks}", *spread, "-raP", *arguments])


def paired(kind: str, database: str, broker: str, jobs: int) -> Part:
    marks = "paired and beat" if kind == "beat" else "paired and not beat"
    pair = f"--database={database}", f"--broker={broker}"
    return system(f"{kind}:{database}+{broker}", marks, jobs, *pair)


def lanes(jobs: int) -> list[list[Part]]:
    """The parts of a lane run one after another, and the lanes side by side.

    The first two mostly wait and the third mostly computes, so together they keep two cores busy.
    A lane that is done takes parts from the end of the longest.
    """
    first, second, third, fourth = (paired("system", *pair, jobs) for pair in PAIRS)
    elsewhere = "tests/released", "tests/gateway/test_sharing.py"
    once = system("system:once", "not paired and not beat", jobs, *elsewhere)
    servers = ["mysql", "mongodb", "mariadb", "postgres"]
    return [
        [first, third, *(paired("beat", database, "redis", 2) for database, _ in PAIRS)],
        [once, second, fourth],
        [
            system("beat:once", "not paired and beat", 2),
            *(behaviour("django", name) for name in [*servers[:-1], "postgres18", "sqlite"]),
            behaviour("beat", "sqlite", "not system and not sqlite"),
            *(behaviour("beat", name, "beat and not system") for name in servers),
        ],
    ]


def keep_temporary_files_in_memory() -> None:
    """Servers then wait for no disk. A killed one loses the same, as the kernel keeps its files."""
    if "TMPDIR" in os.environ or not os.access(MEMORY, os.W_OK):
        return
    space = os.statvfs(MEMORY)
    # Some tests run programs from a temporary virtual environment.
    if space.f_bavail * space.f_frsize > 8 * 2**30 and not space.f_flag & os.ST_NOEXEC:
        os.environ["TMPDIR"] = tempfile.tempdir = MEMORY


class Run:
    """A part that has started, with its servers."""

    def __init__(self, part: Part, beat_python: str, stack: ExitStack) -> None:
        self.part = part
        self._began = time.monotonic()
        self._stack = stack.enter_context(ExitStack())
        directory = Path(self._stack.enter_context(tempfile.TemporaryDirectory()))
        env = dict.fromkeys(["DATABASE_URL", "CALLS_DATABASE_URL", "BROKER_URL"], "")
        # Thousands of processes start, and each would compile the project again.
        env["PYTHONDONTWRITEBYTECODE"] = ""
        if part.database:
            env["DATABASE_URL"] = self._stack.enter_context(DATABASES[part.database]()).url
            env["BROKER_URL"] = self._stack.enter_context(Redis()).url
        command = [beat_python if part.needs_beat else sys.executable, "-m", "pytest", "-q"]
        command += [f"--basetemp={directory / 'tmp'}", *["--require-beat"] * part.needs_beat]
        self.process = Process(
            [*command, *part.arguments], log=directory / "log", env=env, cwd=ROOT
        )
        # Interrupted, pytest removes its servers.
        self._stack.callback(self.process.start().stop, signal.SIGINT)

    def finish(self) -> tuple[bool, str]:
        """Print its output, and return whether it passed and a line about it."""
        passed, output = self.process.wait() == 0, self.process.output()
        self._stack.close()
        print(f"\n######## {self.part.name}\n{output}", flush=True)
        counts = output.strip().rpartition("\n")[2].rpartition(" in ")[0]
        seconds, verdict = time.monotonic() - self._began, "ok" if passed else "FAILED"
        return passed, f"{self.part.name:<26}{verdict:<7}{seconds:>5.0f} s  {counts}"


def run(waiting: list[list[Part]], beat_python: str) -> list[tuple[bool, str]]:
    results = []
    running: dict[int, Run] = {}
    with ExitStack() as stack:
        while running or any(waiting):
            for number, lane in enumerate(waiting):
                if number in running and not running[number].process.running:
                    results.append(running.pop(number).finish())
                if number not in running and any(waiting):
                    part = lane.pop(0) if lane else max(waiting, key=len).pop()
                    print(f"Starting {part.name}.", flush=True)
                    running[number] = Run(part, beat_python, stack)
            time.sleep(0.5)
    return results


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m harness.suite")
    parser.add_argument("parts", nargs="*", default=["*"], help="names or patterns (default: all)")
    parser.add_argument("--list", action="store_true", help="name the parts, and run none")
    # System tests mostly wait, so several share a core.
    parser.add_argument("--jobs", type=int, default=3, help="tests at once in a pair (default 3)")
    parser.add_argument(
        "--skip", action="append", default=[], help="a name or pattern to leave out"
    )
    parser.add_argument(
        "--beat-python", default=".venv-beat/bin/python", help="has django-celery-beat"
    )
    options = parser.parse_args()
    every = lanes(options.jobs)
    names = sorted(part.name for lane in every for part in lane)
    if options.list:
        print(*names, sep="\n")
        return 0
    for pattern in options.parts + options.skip:
        if not fnmatch.filter(names, pattern):
            parser.error(f"no part matches {pattern!r}: choose from {', '.join(names)}")
    wanted = {name for pattern in options.parts for name in fnmatch.filter(names, pattern)}
    wanted -= {name for pattern in options.skip for name in fnmatch.filter(names, pattern)}
    chosen = [[part for part in lane if part.name in wanted] for lane in every]
    keep_temporary_files_in_memory()
    # Leave through the blocks above, or the servers would outlive this process.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    began = time.monotonic()
    results = run(chosen, options.beat_python)
    print(*sorted(line for _, line in results), sep="\n")
    print(f"{'in all':<33}{time.monotonic() - began:>5.0f} s")
    return 0 if all(passed for passed, _ in results) else 1


if __name__ == "__main__":
    sys.exit(main())
