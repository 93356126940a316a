"""Runs the trials, alternating the contenders, each on an empty database and an empty queue."""

import json
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path

from benchmarks import ROOT, peers
from benchmarks.catalogue import Measure
from benchmarks.results import DIRECTORY, Result
from harness.processes import Process
from harness.servers import Database, PgBouncer, Redis, Server

# A cache of 1 GB each, and room in the log. The rest, durability included, is the default.
_POSTGRES: dict[str, object] = {"shared_buffers": "1GB", "max_wal_size": "8GB"}
TUNING: dict[str, dict[str, object]] = {
    "postgres": _POSTGRES,
    "pgbouncer": _POSTGRES,
    "mariadb": {"innodb_buffer_pool_size": "1G", "innodb_log_file_size": "512M"},
    "mysql": {"innodb_buffer_pool_size": "1G", "innodb_redo_log_capacity": "512M"},
    "mongodb": {"wiredTigerCacheSizeGB": 1},
}


@dataclass(frozen=True)
class Contender:
    """A library on a database and a broker."""

    side: str
    database: Database
    broker: Server


@dataclass
class Runner:
    scale: float
    _trials: Iterator[int] = field(default_factory=count)

    def measure(
        self, name: str, measure: Measure, contenders: Mapping[str, Contender], result: Result
    ) -> None:
        for number in range(result.rounds):
            for label in list(contenders)[:: -1 if number % 2 else 1]:
                began = time.monotonic()
                directory = DIRECTORY / "trials" / f"{name}-{label}-{number + 1}"
                figures, failure = self._trial(name, measure, contenders[label], directory)
                result.add(label, figures, failure)
                outcome = f"FAILED: {failure}" if failure else _summary(figures)
                took = time.monotonic() - began
                print(f"{name} {number + 1}/{result.rounds} {label} ({took:.0f} s): {outcome}")
                sys.stdout.flush()

    def _trial(
        self, name: str, measure: Measure, contender: Contender, directory: Path
    ) -> tuple[dict[str, float], str | None]:
        shutil.rmtree(directory, ignore_errors=True)
        directory.mkdir(parents=True)
        (directory / "figures").touch()
        environment = peers.environment_of(contender.side)
        python = environment.python if environment else sys.executable
        # Names the trial's database and queue. A pooler remembers a database that was dropped,
        # SQS empties a queue only once a minute, and RabbitMQ is wiped by a restart.
        own = f"trial{next(self._trials)}"
        with _database(contender.database, own, directory, sqlite=measure.sqlite) as url:
            trial = Process(
                [python, "-m", "benchmarks.trial", name],
                log=directory / "trial.log",
                env=self._environment(contender, directory, url, queue=own),
                cwd=directory,
            )
            failure = _finish(trial, measure.timeout)
        if isinstance(contender.broker, Redis):
            contender.broker.wipe()  # Some peers keep their calls there.
        return dict(map(json.loads, (directory / "figures").read_text().splitlines())), failure

    def _environment(
        self, contender: Contender, directory: Path, database_url: str, queue: str
    ) -> dict[str, str]:
        database, broker = contender.database, contender.broker
        behind = [database.postgres.pid] if isinstance(database, PgBouncer) else []
        return broker.env | {
            "PYTHONPATH": str(ROOT),
            "DJANGO_SETTINGS_MODULE": "benchmarks.project.settings",
            "BENCH_SIDE": contender.side,
            "BENCH_SCALE": str(self.scale),
            "BENCH_DIRECTORY": str(directory),
            "BENCH_DATABASE_URL": database_url,
            "BENCH_BROKER_URL": broker.url,
            "BENCH_CELERY": json.dumps(broker.celery | {"task_default_queue": queue}),
            "BENCH_DATABASE_PIDS": json.dumps([database.pid, *behind]),
            "BENCH_BROKER_PID": str(broker.pid),
        }


@contextmanager
def _database(server: Database, name: str, directory: Path, *, sqlite: bool) -> Iterator[str]:
    if sqlite:
        yield f"sqlite:///{directory / 'db.sqlite3'}"
        return
    yield server.create_database(name)
    server.drop_database(name)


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
    """Without the profiles, whose names have a slash."""
    return ", ".join(f"{name} {value:,.1f}" for name, value in figures.items() if "/" not in name)
