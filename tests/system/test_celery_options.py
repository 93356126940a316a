"""Ways of running Celery that reach the guard by another path."""

import os
import signal
import time

import pytest
from celery import Celery

from harness.waiting import wait_for
from tests.system.support import (
    NOW,
    SECOND,
    aware,
    labelled,
    once_each,
    outlast,
    reaches,
    settled,
    started,
    starts_by_label,
)

pytestmark = pytest.mark.system


@pytest.mark.any_pair
def test_beat_embedded_in_a_worker_sweeps(site, caller):
    site.worker("--beat", f"--schedule={site.directory / 'schedule'}")

    assert reaches(caller, caller.delay("work", "call", after=3 * SECOND), "done").attempt == 1


def test_a_child_that_is_replaced_after_each_task_records_it_first(site, caller, record):
    site.sweeper()
    site.worker("--max-tasks-per-child=1")
    caller.delay_many("work", labelled(6), after=NOW)

    assert settled(caller) == {"done": 6}
    assert starts_by_label(record) == once_each(labelled(6))
    assert len({start.pid for start in record.starts()}) == 6


def test_a_message_requeued_by_late_acknowledgement_gives_no_extra_start(deploy):
    site = deploy(task_acks_late=True, task_reject_on_worker_lost=True)
    site.beat()
    site.worker()
    caller, record = site.caller(), site.record
    call = caller.delay("hold", "call", after=NOW, backoff=SECOND)
    [first] = started(record)
    os.kill(first.pid, signal.SIGKILL)
    wait_for(lambda: len(record.events("received", "hold")) >= 3, "the requeued and new messages")
    record.release("call")

    reaches(caller, call, "done")
    outlast(caller, 1)
    assert [start.attempt for start in record.starts("call")] == [1, 2]


@pytest.mark.any_pair
def test_a_result_backend_knows_a_call_by_its_id_and_ignores_its_stale_message(deploy, redis):
    site = deploy(cadence={}, result_backend=redis.url, task_track_started=True)
    caller = site.caller()
    site.sweeper()
    site.worker()
    call = caller.delay("work", "call", after=5 * SECOND)
    wait_for(lambda: site.record.events("received", "work"), "the first message")
    caller.reschedule(call.id, aware(time.time()))
    failing = caller.delay("fail", "failing", after=NOW, attempts=2, backoff=SECOND)

    outlast(caller, 5)
    assert settled(caller) == {"done": 2, "failed": 1}
    with Celery(backend=redis.url, set_as_current=False) as app:
        stored = [app.backend.get_state(str(each.id)) for each in (call, failing)]
    assert stored == ["SUCCESS", "FAILURE"]


def test_revoke_cancels_a_call_instead_of_having_it_sent_again(
    site, broker, broker_name, caller, record
):
    site.sweeper()
    worker = site.worker()
    call = caller.delay("work", "revoked", after=600 * SECOND)
    with Celery(broker=broker.url, set_as_current=False) as app:
        app.control.revoke(str(call.id))
    heard = broker_name != "sqs"  # Celery has no remote control there, so only `cancel` works.
    if heard:
        worker.wait_for_output(str(call.id))
    caller.reschedule(call.id, aware(time.time()))

    assert settled(caller) == {"cancelled" if heard else "done": 1}
    assert starts_by_label(record) == ({} if heard else {"revoked": 1})


def test_a_call_cut_short_by_a_cold_shutdown_runs_again(site, worker, caller, record):
    call = caller.delay("hold_each", "call", 0, after=NOW, backoff=SECOND)
    started(record)
    worker.stop(signal.SIGQUIT, timeout=5)
    record.release("call-2")
    site.worker()

    assert reaches(caller, call, "done").attempt == 2
