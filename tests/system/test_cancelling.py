import random
import signal
import time
from collections import Counter

import pytest

from harness.waiting import wait_for
from tests.system.support import (
    LEASE,
    NOW,
    SECOND,
    aware,
    logged,
    outlast,
    reaches,
    settled,
    started,
    starts_by_label,
)

pytestmark = pytest.mark.system

POOLS = ["prefork", "threads", pytest.param("solo", marks=pytest.mark.any_pair)]


@pytest.mark.parametrize("pool", POOLS)
def test_cancels_racing_the_due_moment_tell_the_truth(site, beat, caller, record, pool):
    site.worker(f"--pool={pool}")
    answers = {}
    jitter = random.Random(0)
    lag, pace = 0.003, 0.02
    for wave in range(8):
        began = time.time()
        first = began + 30 * pace
        moments = {f"{wave}-{number}": first + number * pace for number in range(50)}
        calls = {label: caller.delay("work", label, at=aware(at)) for label, at in moments.items()}
        # Where arming is slow, so is cancelling, and at a fixed pace every cancel would be late.
        pace = max(0.02, 3 * (time.time() - began) / 50)
        for label, call in calls.items():
            answers[label] = caller.cancel_at(call.due + lag * jitter.uniform(0, 2), call.id)
            # Home in on the moment at which this machine's guard runs, however busy it is.
            lag = min(lag * (1.3 if answers[label] else 0.75), 0.5)

    too_late = [label for label, cancelled in answers.items() if not cancelled]
    assert settled(caller) == {"done": len(too_late), "cancelled": 400 - len(too_late)}
    outlast(caller, 0.5)
    assert starts_by_label(record) == Counter(too_late)
    assert 20 <= len(too_late) <= 380, "The cancels did not race the starts."


@pytest.mark.parametrize("pool", POOLS)
def test_a_task_sent_by_plain_delay_is_untouched(site, caller, record, pool):
    site.worker(f"--pool={pool}")
    caller.send_plain("fail", "failing")
    caller.send_plain("retry", "retrying", 1, 0)

    wait_for(lambda: record.ends("retrying") and record.starts("failing"), "both tasks")
    assert starts_by_label(record) == {"failing": 1, "retrying": 2}
    assert [start.call for start in record.starts()] == [None] * 3
    assert caller.states() == {}


def test_a_call_cancelled_while_queued_never_runs_though_all_workers_restart(
    site, worker, caller, record
):
    caller.delay_many("hold", [("busy",), ("busy",)], after=NOW)
    started(record, "busy", times=2)
    call = caller.delay("work", "cancelled", after=NOW)
    wait_for(lambda: record.events("received", "work"), "the message to reach the worker")

    assert caller.cancel(call.id) is True
    worker.send(signal.SIGTERM)
    worker.wait_for_output("Warm shutdown")
    record.release("busy")
    worker.wait()
    site.worker()

    outlast(caller, 1)
    assert record.starts("cancelled") == []
    assert caller.row(call.id).state == "cancelled"


def test_only_the_new_version_of_a_sent_call_runs(deploy):
    site = deploy(cadence={})
    site.beat()
    site.worker()
    caller, record = site.caller(), site.record
    moved = caller.delay("work", "moved", after=8 * SECOND)
    caller.delay("work", "replaced", after=8 * SECOND, key="key")
    wait_for(lambda: len(record.events("received", "work")) == 2, "both messages")
    later = moved.due + 2

    assert caller.reschedule(moved.id, aware(later)) is True
    caller.delay("work", "replacement", at=aware(later), key="key")

    assert settled(caller) == {"done": 2}
    assert starts_by_label(record) == {"moved": 1, "replacement": 1}
    assert min(start.time for start in record.starts()) >= later


def test_a_cancel_left_open_holds_no_worker_and_its_rollback_lets_the_call_go_on(
    site, beat, caller, record
):
    canceller = site.caller()
    caller.begin()  # So that both go out, however slowly the broker takes the first.
    patient = caller.delay("work", "patient", after=NOW)
    overdue = caller.delay("work", "overdue", after=NOW, overdue=LEASE * SECOND)
    caller.commit()
    canceller.begin()
    assert canceller.cancel(patient.id) is True
    assert canceller.cancel(overdue.id) is True
    site.worker(concurrency=1)

    # The only child keeps serving others, for as many leases as 100 s is by default.
    for _ in range(4):
        outlast(caller, LEASE * 0.85)
    assert len(record.events("received", "work")) >= 6
    assert starts_by_label(record) == {}
    canceller.rollback()

    assert reaches(caller, patient, "done").attempt == 1
    assert reaches(caller, overdue, "dropped").attempt == 0
    assert starts_by_label(record) == {"patient": 1}
    assert logged(site, "drop", str(overdue.id))
