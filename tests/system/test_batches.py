import os
import signal
import time

import pytest

from harness.waiting import wait_for
from tests.system.support import (
    SECOND,
    aware,
    labelled,
    logged,
    once_each,
    reaches,
    settled,
    started,
    starts_by_label,
)

pytestmark = pytest.mark.system


def arm_together(caller, calls):
    """Arm calls of the batched target in one commit, due at one instant."""
    caller.begin()
    due = aware(time.time())
    armed = {
        label: caller.delay("batch", label, at=due, backoff=SECOND, **how)
        for label, how in calls.items()
    }
    caller.commit()
    return armed


@pytest.mark.any_pair
def test_a_lone_call_does_not_wait_for_a_batch_to_fill(worker, caller, record):
    reaches(caller, caller.delay("batch", "lone", after=SECOND / 5), "done")

    [start] = record.starts()
    assert start.detail == {"size": 1}
    assert start.time >= start.due


def test_calls_due_together_run_in_batches_no_larger_than_declared(worker, caller, record):
    caller.delay_many("batch", labelled(95), after=3 * SECOND)

    assert settled(caller) == {"done": 95}
    assert starts_by_label(record) == once_each(labelled(95))
    assert max(start.detail["size"] for start in record.starts()) == 10


def test_cancel_overdue_and_failure_are_exact_for_each_call_of_a_queued_batch(site, caller, record):
    calls = arm_together(
        caller,
        {
            "good": {},
            "cancelled": {},
            "overdue": {"overdue": 3 * SECOND},
            "bad": {"kwargs": {"bad": True}, "attempts": 2},
            "also good": {},
        },
    )
    site.sweeper()
    reaches(caller, calls["cancelled"], "sent")
    assert caller.cancel(calls["cancelled"].id) is True
    wait_for(lambda: time.time() > calls["overdue"].due + 3, "one call to be overdue")
    site.worker(concurrency=1)  # A second child could start one of them from a probe.

    assert settled(caller) == {"done": 2, "cancelled": 1, "dropped": 1, "failed": 1}
    assert starts_by_label(record) == {"good": 1, "also good": 1, "bad": 2}
    assert record.starts("good")[0].detail == {"size": 3}
    assert logged(site, "drop", str(calls["overdue"].id))


@pytest.mark.parametrize("victim", ["child", "worker"])
def test_every_call_of_a_batch_runs_again_after_a_kill(site, worker, caller, record, victim):
    labels = ["a", "b", "c", "held"]
    arm_together(caller, {label: {"kwargs": {"held": label == "held"}} for label in labels})
    starts = started(record, times=4)
    assert [start.detail for start in starts] == [{"size": 4}] * 4

    if victim == "child":
        os.kill(starts[0].pid, signal.SIGKILL)
    else:
        worker.kill()
        site.worker()
    record.release("held")

    assert settled(caller) == {"done": 4}
    assert starts_by_label(record) == dict.fromkeys(labels, 2)
