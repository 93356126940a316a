"""SQLite and the embedded broker: one lock for the whole database, and a broker that is polled."""

import os
import signal
import time
from urllib.parse import urlencode

import pytest

from harness.deployment import Deployment
from tests.system.support import (
    LEASE,
    NOW,
    QUICK,
    RESCUE,
    SECOND,
    labelled,
    once_each,
    outlast,
    reaches,
    settled,
    started,
    starts_by_label,
)

pytestmark = pytest.mark.system

OPTIONS = {
    "transaction_mode": "IMMEDIATE",
    "timeout": 20,
    "init_command": "PRAGMA journal_mode=WAL",
}
CELERY = {"broker_transport": "cadence_app.embedded:Transport", "worker_timer_precision": 0.05}


@pytest.fixture
def site(watch, tmp_path):
    database = f"sqlite:///{tmp_path}/site.sqlite3?{urlencode(OPTIONS)}"
    broker = f"sqlite:///{tmp_path}/broker.sqlite3"
    site = watch(Deployment(database, broker, cadence=QUICK, celery=CELERY))
    site.migrate()
    return site


def test_a_burst_runs_once_each_and_cancels_during_it_tell_the_truth(worker, caller, record):
    labels = [label for (label,) in labelled(200)]
    calls = {label: caller.delay("work", label, 0.01, after=2 * SECOND) for label in labels}
    caller.delay_many("batch", labelled(100, "batched"), after=2 * SECOND)
    started(record)

    cancelled = {label for label in labels[::-3] if caller.cancel(calls[label].id)}

    assert sum(settled(caller).values()) == 300
    ran = [(label,) for label in labels if label not in cancelled]
    assert starts_by_label(record) == once_each(ran + labelled(100, "batched"))
    assert all(start.time >= start.due for start in record.starts())


def test_calls_come_back_from_a_killed_child_and_a_killed_worker(site, worker, caller, record):
    running = caller.delay("hold", "running", after=NOW, backoff=SECOND)
    os.kill(started(record)[0].pid, signal.SIGKILL)
    started(record, times=2)
    held = caller.delay("work", "held", after=1.9 * SECOND)
    worker.wait_for_output(f"work[{held.id}] received")
    worker.kill()
    record.release("running")
    site.worker()

    assert settled(caller) == {"done": 2}
    assert caller.row(running.id).attempt == 3


def test_a_caller_that_holds_the_write_lock_past_a_lease_causes_no_repeat(worker, caller, record):
    live = caller.delay("hold", "live", after=NOW, backoff=SECOND)
    caller.delay("hold", "ends meanwhile", after=NOW, backoff=SECOND)
    started(record, times=2)
    caller.delay("work", "due meanwhile", after=1.9 * SECOND)

    caller.begin()
    record.release("ends meanwhile")
    time.sleep(RESCUE)  # The length of the lock, in which every lease runs out.
    caller.commit()

    outlast(caller, 2 * LEASE)
    record.release("live")
    assert reaches(caller, live, "done").attempt == 1
    assert settled(caller) == {"done": 4}
    assert starts_by_label(record) == {"live": 1, "ends meanwhile": 1, "due meanwhile": 1}
