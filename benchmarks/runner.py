"""Runs the trials, alternating the sides, each on an empty database and an empty broker."""

import json
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import psycopg

from benchmarks import ROOT, peers
from benchmarks.catalogue import MEASURES
from benchmarks.results import DIRECTORY, Result
from harness.processes import Process
from harness.servers import Postgres, Redis

# For every side. The rest, durability included, is PostgreSQL's default.
POSTGRES = {"shared_buffers": "1GB", "max_wal_size": "8GB"}


@dataclass
class Runner:
    postgres: Postgres
    redis: Redis
    scale: float

    def measure(self, name: str, sides: Sequence[str], result: Result) -> None:
        for number in range(result.rounds):
            for side in reversed(sides) if number % 2 else sides:
                began = time.monotonic()
                figures, failure = self._trial(name, side, number)
                result.add(side, figures, failure)
                outcome = f"FAILED: {failure}" if failure else _summary(figures)
                took = time.monotonic() - began
                print(f"{name} {number + 1}/{result.rounds} {side} ({took:.0f} s): {outcome}")
                sys.stdout.flush()

    def _trial(self, name: str, side: str, number: int) -> tuple[dict[str, float], str | None]:
        directory = DIRECTORY / "trials" / f"{name}-{side}-{number + 1}"
        shutil.rmtree(directory, ignore_errors=True)
        directory.mkdir(parents=True)
        (directory / "figures").touch()
        python = sys.executable if side == "cadence" else peers.PYTHON
        with self._database(directory, sqlite=MEASURES[name].sqlite) as url:
            trial = Process(
                [python, "-m", "benchmarks.trial", name],
                log=directory / "trial.log",
                env=self._environment(side, directory, url),
                cwd=directory,
            )
            failure = _finish(trial, MEASURES[name].timeout)
        self.redis.wipe()
        return dict(map(json.loads, (directory / "figures").read_text().splitlines())), failure

    @contextmanager
    def _database(self, directory: Path, *, sqlite: bool) -> Iterator[str]:
        if sqlite:
            yield f"sqlite:///{directory / 'db.sqlite3'}"
            return
        yield self.postgres.create_database("trial")
        with psycopg.connect(self.postgres.url, autocommit=True) as connection:
            connection.execute("DROP DATABASE trial WITH (FORCE)")

    def _environment(self, side: str, directory: Path, database_url: str) -> dict[str, str]:
        return {
            "PYTHONPATH": str(ROOT),
            "DJANGO_SETTINGS_MODULE": "benchmarks.project.settings",
            "BENCH_SIDE": side,
            "BENCH_SCALE": str(self.scale),
            "BENCH_DIRECTORY": str(directory),
            "BENCH_DATABASE_URL": database_url,
            "BENCH_BROKER_URL": self.redis.url,
            "BENCH_POSTGRES_PID": str(self.postgres.pid),
            "BENCH_REDIS_PID": str(self.redis.pid),
        }


def _finish(trial: Process, timeout: float) -> str | None:
    """Run it to its end, and return why it failed, if it did."""
    try:
        status = trial.start().wait(timeout)
    except subprocess.TimeoutExpired:
        return f"not finished after {timeout:.0f} s"
    finally:
        trial.kill()
    if status == 0:
        return None
    last_line = trial.output().strip().rpartition("\n")[2] or f"exit status {status}"
    return f"{last_line} (see {trial.log.relative_to(ROOT)})"


def _summary(figures: dict[str, float]) -> str:
    return ", ".join(f"{name} {value:,.1f}" for name, value in figures.items())
