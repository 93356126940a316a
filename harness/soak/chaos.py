"""The faults of the soak."""

import random
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial

import psutil

from harness.deployment import Deployment
from harness.processes import Process
from harness.servers import Broker, Database
from harness.soak.ledger import Fault, Ledger
from harness.waiting import wait_for

PAUSE = (0.5, 3.0)
"""The least and most seconds between two faults."""


class Chaos:
    """Runs two workers, beat and a sweeper, and keeps breaking them and their servers."""

    def __init__(
        self, site: Deployment, database: Database, broker: Broker, ledger: Ledger, seed: int
    ) -> None:
        self._database = database
        self._ledger = ledger
        self._random = random.Random(f"chaos {seed}")
        # Celery 5.7 exits if the broker goes down while a worker looks for its neighbours.
        self._workers = [site.worker("--without-mingle") for _ in range(2)]
        self._beat, self._sweeper = site.beat(), site.sweeper()
        self._faults: dict[str, Callable[[], list[int] | None]] = {
            "worker killed": self._kill_worker,
            "child killed": self._kill_child,
            "beat killed": partial(_kill_and_start, self._beat),
            "sweep killed": partial(_kill_and_start, self._sweeper),
            "broker wiped": broker.wipe,
            "broker restarted": broker.restart,
            "database restarted": database.restart,
            "database killed": self._crash_database,
        }

    def run(self, stop: threading.Event) -> None:
        """Deal every kind of fault in random order, again and again, until told to stop."""
        while True:
            for kind in self._random.sample(list(self._faults), len(self._faults)):
                time.sleep(self._random.uniform(*PAUSE))
                self._inflict(kind)
            if stop.is_set():
                return

    def casualties(self) -> list[str]:
        """The processes that ended of their own accord."""
        processes = [*self._workers, self._beat, self._sweeper]
        return [process.log.stem for process in processes if not process.running]

    def _inflict(self, kind: str) -> None:
        if casualties := self.casualties():
            raise RuntimeError(f"Ended without being killed: {', '.join(casualties)}.")
        began = time.time()
        killed = frozenset(self._faults[kind]() or ())
        down = kind.startswith("database")
        self._ledger.faults.append(
            Fault(kind=kind, began=began, ended=time.time(), killed=killed, database_down=down)
        )

    def _kill_worker(self) -> list[int]:
        worker = self._random.choice(self._workers)
        killed = worker.kill()
        worker.start()
        return killed

    def _kill_child(self) -> list[int]:
        def serving() -> list[Process]:
            """Celery exits if a child dies before the worker has begun to take messages."""
            return [worker for worker in self._workers if "] received" in worker.output()]

        workers = wait_for(serving, "a worker to take a message", timeout=120, interval=0.2)
        children = [child for worker in workers for child in worker.family()[1:]]
        for child in self._random.sample(children, len(children)):
            with suppress(psutil.NoSuchProcess):
                child.kill()
                return [child.pid]
        return []

    def _crash_database(self) -> None:
        self._database.kill()
        self._database.start()


def _kill_and_start(process: Process) -> None:
    process.kill()
    process.start()
