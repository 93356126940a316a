"""python -m harness.suite [PART ...]: every test, on every database and broker."""

import argparse
import signal
import sys
import tempfile
import time
from contextlib import ExitStack
from dataclasses import dataclass
from fnmatch import fnmatch
from pathlib import Path

from harness.deployment import ROOT
from harness.processes import Process
from harness.servers import DATABASES, Redis

RACE_AND_SOAK = "racing_the_due_moment or a_short_soak"


@dataclass(frozen=True)
class Part:
    """One run of pytest."""

    name: str
    arguments: list[str]
    database: str | None = None
    """The server to start for it. System tests start their own."""
    python: str = sys.executable


def behaviour(database: str, name: str = "django", python: str = sys.executable) -> Part:
    server = None if database == "sqlite" else database
    return Part(f"{name}:{database}", ["-m", "not system"], server, python)


def system(name: str, marks: str, jobs: int, *arguments: str) -> Part:
    options = ["tests/system", "-m", marks, f"--numprocesses={jobs}", "--dist=worksteal"]
    # -rP shows the times that the tests print.
    return Part(name, [*options, "-raP", *arguments])


def paired(kind: str, database: str, broker: str, jobs: int, *arguments: str) -> Part:
    pair = f"--database={database}", f"--broker={broker}"
    return system(f"{kind}:{database}+{broker}", "system and paired", jobs, *pair, *arguments)


def lanes(jobs: int, new_python: str) -> list[list[Part]]:
    """The parts of a lane run one after another, and the lanes side by side.

    A lane that is done takes parts from the end of the other.
    Two keep two cores busy. More would only make tests that watch the clock fail.
    """
    return [
        [
            paired("system", "mongodb", "quorum", jobs),
            paired("system", "pgbouncer", "sqs", jobs),
            paired("system", "mariadb", "rabbitmq", jobs),
            paired("system", "postgres", "redis", jobs),
        ],
        [
            *map(behaviour, ("sqlite", "postgres", "mariadb", "mysql", "mongodb")),
            *(behaviour(name, "django6", new_python) for name in ("sqlite", "mongodb")),
            paired("race", "mongodb", "redis", 2, "-k", RACE_AND_SOAK),
            system("system:once", "system and not paired", 2),
        ],
    ]


class Run:
    """A part that has started, with its servers."""

    def __init__(self, part: Part, stack: ExitStack) -> None:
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
        command = [part.python, "-m", "pytest", "-q", f"--basetemp={directory / 'tmp'}"]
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


def run(waiting: list[list[Part]]) -> list[tuple[bool, str]]:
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
                    running[number] = Run(part, stack)
            time.sleep(0.5)
    return results


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m harness.suite")
    parser.add_argument("parts", nargs="*", default=["*"], help="names or patterns (default: all)")
    parser.add_argument("--list", action="store_true", help="name the parts, and run none")
    # System tests mostly wait, so several share a core.
    parser.add_argument("--jobs", type=int, default=4, help="tests at once in a pair (default 4)")
    parser.add_argument("--new-python", default=".venv-django6/bin/python", help="has Django 6.0")
    options = parser.parse_args()
    every = lanes(options.jobs, options.new_python)
    names = sorted(part.name for lane in every for part in lane)
    if options.list:
        print(*names, sep="\n")
        return 0
    for pattern in options.parts:
        if not any(fnmatch(name, pattern) for name in names):
            parser.error(f"no part matches {pattern!r}: choose from {', '.join(names)}")
    chosen = [
        [part for part in lane if any(fnmatch(part.name, pattern) for pattern in options.parts)]
        for lane in every
    ]
    # Leave through the blocks above, or the servers would outlive this process.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    began = time.monotonic()
    results = run(chosen)
    print(*sorted(line for _, line in results), sep="\n")
    print(f"{'in all':<33}{time.monotonic() - began:>5.0f} s")
    return 0 if all(passed for passed, _ in results) else 1


if __name__ == "__main__":
    sys.exit(main())
