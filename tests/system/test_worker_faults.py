import os
import signal

import pytest

from harness.waiting import wait_for
from tests.system.support import (
    LEASE,
    NOW,
    RESCUE,
    SECOND,
    labelled,
    logged,
    once_each,
    outlast,
    reaches,
    settled,
    started,
    starts_by_label,
)

pytestmark = pytest.mark.system


def test_a_call_runs_again_when_its_child_is_killed(worker, caller, record):
    call = caller.delay("hold", "call", after=NOW, backoff=SECOND)
    [first] = started(record)
    os.kill(first.pid, signal.SIGKILL)
    record.release("call")

    reaches(caller, call, "done")
    assert [start.attempt for start in record.starts()] == [1, 2]


def test_a_call_runs_again_when_its_whole_worker_is_killed(site, worker, caller, record):
    call = caller.delay("hold", "call", after=NOW, backoff=SECOND)
    started(record)
    worker.kill()
    record.release("call")
    site.worker()

    reaches(caller, call, "done")
    assert [start.attempt for start in record.starts()] == [1, 2]


def test_a_call_that_kills_its_child_every_time_ends_failed(worker, caller, record):
    call = caller.delay("kill_child", "call", after=NOW, attempts=2, backoff=SECOND)

    reaches(caller, call, "failed")
    assert len(record.starts()) == 2


def test_a_call_that_kills_its_whole_worker_every_time_ends_failed(worker, caller, record):
    call = caller.delay("kill_worker", "call", after=NOW, attempts=2, backoff=SECOND)

    def failed():
        if not worker.running:
            worker.start()
        return caller.row(call.id).state == "failed"

    wait_for(failed, "the call to fail")
    assert len(record.starts()) == 2


@pytest.mark.parametrize("pool", ["prefork", "threads", "solo"])
def test_a_task_far_longer_than_its_lease_is_not_started_twice(site, beat, caller, record, pool):
    site.worker(f"--pool={pool}")
    call = caller.delay("hold", "long", after=NOW, backoff=SECOND)
    started(record)
    site.worker()
    outlast(caller, RESCUE)
    record.release("long")

    assert reaches(caller, call, "done").attempt == 1
    assert starts_by_label(record) == {"long": 1}


@pytest.mark.any_pair
def test_a_task_that_hogs_the_gil_keeps_its_lease(worker, caller, record):
    call = caller.delay("hog", "hog", RESCUE, after=NOW, backoff=SECOND)

    assert reaches(caller, call, "done").attempt == 1
    assert starts_by_label(record) == {"hog": 1}


@pytest.mark.parametrize(("refuses_at", "outcome"), [(1, "done"), (2, "refused")])
def test_a_worker_paused_past_its_lease_does_not_overwrite_the_newer_outcome(
    site, worker, caller, record, refuses_at, outcome
):
    call = caller.delay("hold_each", "call", refuses_at, after=NOW, backoff=SECOND)
    started(record)
    worker.freeze()
    site.worker()
    started(record, times=2)

    record.release("call-1")
    worker.thaw()
    wait_for(record.ends, "the paused attempt to end")
    worker.stop()
    row = caller.row(call.id)
    assert (row.state, row.attempt) == ("running", 2)

    record.release("call-2")
    assert settled(caller) == {outcome: 1}
    assert starts_by_label(record) == {"call": 2}


def test_a_warm_shutdown_keeps_the_lease_until_the_task_ends(site, worker, caller, record):
    call = caller.delay("hold", "long", after=NOW, backoff=SECOND)
    started(record)
    worker.send(signal.SIGTERM)
    worker.wait_for_output("Warm shutdown")
    site.worker()
    outlast(caller, RESCUE)
    record.release("long")

    assert worker.wait() == 0
    row = caller.row(call.id)
    assert (row.state, row.attempt) == ("done", 1)
    assert starts_by_label(record) == {"long": 1}


@pytest.mark.parametrize("after", [NOW, 3 * SECOND], ids=["in the queue", "in the worker"])
def test_a_backlog_is_logged_and_not_multiplied(site, beat, caller, record, after):
    """The queue is 5 leases behind, as 150 s would be by default, and sweeps go on meanwhile."""
    site.worker()
    calls = [(label, 5 * LEASE / 200) for (label,) in labelled(400)]
    caller.delay_many("work", calls, after=after)
    swept = caller.delay("echo", "swept", after=2 * LEASE * SECOND)

    wait_for(lambda: caller.row(swept.id).state != "pending", "a sweep during the backlog")
    assert len(record.starts()) < 400
    assert settled(caller) == {"done": 401}
    outlast(caller, 0)
    assert starts_by_label(record) == once_each([*calls, ("swept",)])
    assert len(record.events("received", "work")) <= 440
    assert logged(site, "WARNING", "behind")
