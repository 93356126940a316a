import time
from datetime import date
from uuid import uuid4

import kombu
import pytest
from kombu.utils import json

from harness.servers import RabbitMQ
from harness.waiting import wait_for
from tests.system.support import (
    NOW,
    SECOND,
    aware,
    labelled,
    once_each,
    outlast,
    settled,
    starts_by_label,
    timed,
)

pytestmark = pytest.mark.system


@pytest.fixture(scope="session")
def broker():
    with RabbitMQ() as server:
        yield server


@pytest.fixture
def queue():
    return f"queue-{uuid4()}"


@pytest.fixture
def site(deploy, queue):
    return deploy(task_default_queue=queue)


def test_calls_run_once_never_early_and_can_be_cancelled(worker, caller, record):
    cancelled = caller.delay("work", "cancelled", after=5 * SECOND)
    assert caller.cancel(cancelled.id) is True
    caller.delay_many("work", labelled(50, "near"), after=SECOND / 5)
    caller.delay_many("work", labelled(50, "swept"), after=3 * SECOND)

    assert settled(caller) == {"done": 100, "cancelled": 1}
    assert starts_by_label(record) == once_each(labelled(50, "near") + labelled(50, "swept"))
    assert all(start.time >= start.due for start in record.starts())


def test_a_queue_that_rejects_publishes_loses_no_call(deploy, broker, queue):
    # With so long a lease no probe is sent in time: only confirms can tell what was rejected.
    full = {"queue_arguments": {"x-max-length": 5, "x-overflow": "reject-publish"}}
    site = deploy(
        cadence={"DISCRETENESS": 1, "LEASE": 600},
        task_default_queue=queue,
        task_queues={queue: {"exchange": queue, "routing_key": queue, **full}},
    )
    caller = site.caller()
    for args in labelled(15):
        caller.delay("work", *args, after=NOW)
    assert site.manage("cadence", "sweep").wait() == 0
    with kombu.Connection(broker.url) as connection:
        assert connection.channel().queue_declare(queue, passive=True).message_count == 5

    site.beat()
    site.worker()

    assert settled(caller) == {"done": 15}
    assert starts_by_label(site.record) == once_each(labelled(15))


def test_calls_that_amqp_cannot_carry_fail_and_hold_up_no_other(site, caller, record):
    unfit = [
        {"headers": {"tenant": uuid4()}},
        {"headers": {"day": date(2027, 1, 1)}},
        {"headers": {"huge": 2**70}},
        {"headers": {"k" * 300: 1}},
        *({"priority": priority} for priority in ("5", 1000, -1)),
    ]
    for options in unfit:
        call = caller.delay("work", "unfit", after=3600 * SECOND)
        caller.overwrite(call.id, options=json.dumps(options))
        caller.reschedule(call.id, aware(time.time() + 3))
    caller.delay_many("work", labelled(5), after=3 * SECOND)
    site.sweeper()
    site.worker()

    assert settled(caller) == {"done": 5, "failed": len(unfit)}
    assert starts_by_label(record) == once_each(labelled(5))


def test_arming_does_not_wait_on_a_frozen_broker(broker, worker, caller, record):
    outlast(caller, 0)
    broker.freeze()

    seconds = timed(lambda: [caller.delay("work", *args, after=NOW) for args in labelled(20)])
    broker.thaw()

    print(f"Armed 20 calls in {seconds:.2f} s.")
    assert seconds < 2
    assert settled(caller) == {"done": 21}
    assert starts_by_label(record) == once_each(labelled(20))


def test_every_call_runs_when_the_broker_crashes_and_comes_back_empty(
    broker, worker, caller, record
):
    worker.freeze()
    caller.delay_many("work", labelled(50), after=NOW)
    wait_for(lambda: caller.states() == {"sent": 50}, "the calls to be sent")
    broker.wipe()
    worker.thaw()

    assert settled(caller, timeout=120) == {"done": 50}
    assert starts_by_label(record) == once_each(labelled(50))
