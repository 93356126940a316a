import time
from datetime import date
from uuid import uuid4

import pytest
from kombu.utils import json

from harness import queues
from harness.servers import RabbitMQ
from harness.waiting import wait_for
from tests.system.support import (
    NOW,
    SECOND,
    aware,
    labelled,
    logged,
    once_each,
    outlast,
    settled,
    starts_by_label,
    timed,
)

pytestmark = pytest.mark.system


@pytest.fixture
def broker(shared):
    return shared("rabbitmq")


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
    assert queues.depth(broker, queue) == 5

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


@pytest.mark.impatient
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

    assert settled(caller) == {"done": 50}
    assert starts_by_label(record) == once_each(labelled(50))


def stored(caller, label, **options):
    """A call that is due, and that only a sweep will send."""
    call = caller.delay("work", label, options=options, after=3600 * SECOND)
    now = int(time.time() * 1e6)
    caller.overwrite(call.id, due_at=now, wake_at=now)
    return call


def sweep(site):
    assert site.manage("cadence", "sweep").wait() == 0


def ids_in(broker, queue):
    return {message.headers["id"] for message in queues.take(broker, queue)}


def ids_of(caller, calls, state):
    return {str(call.id) for call in calls if caller.row(call.id).state == state}


@pytest.mark.parametrize("events", [False, True])
def test_each_rejection_in_a_bundle_is_laid_to_its_own_call(deploy, broker, queue, events):
    small, full = f"{queue}-small", {"x-max-length": 3, "x-overflow": "reject-publish"}
    site = deploy(
        task_default_queue=queue,
        task_queues={queue: {}, small: {"exchange": small, "queue_arguments": full}},
        task_send_sent_event=events,  # These take up confirms' numbers too.
    )
    caller = site.caller()
    calls = [stored(caller, f"{n}", queue=(queue, small)[n % 2]) for n in range(20)]
    sweep(site)

    assert caller.states() == {"sent": 13, "pending": 7}
    assert ids_in(broker, queue) | ids_in(broker, small) == ids_of(caller, calls, "sent")


def test_a_message_that_reaches_no_queue_waits_and_is_reported(deploy, broker, queue):
    site = deploy(task_default_queue=queue, task_default_exchange_type="topic")
    caller = site.caller()
    keys = [{"exchange": queue, "routing_key": key} for key in (queue, "astray")]
    calls = [stored(caller, f"{n}", **keys[n % 2]) for n in range(10)]
    sweep(site)

    assert [caller.row(call.id).state for call in calls] == ["sent", "pending"] * 5
    assert ids_in(broker, queue) == ids_of(caller, calls, "sent")
    assert logged(site, "refused 5 calls", "no queue takes the key 'astray'")


def test_a_queue_deleted_under_an_open_connection_is_declared_again(deploy, broker, queue):
    site = deploy(cadence={"DISCRETENESS": 1, "LEASE": 600}, task_default_queue=queue)
    caller = site.caller()
    site.sweeper()
    stored(caller, "before")
    wait_for(lambda: queues.depth(broker, queue), "the first message")
    with queues.channel_of(broker) as channel:
        channel.queue_delete(queue)

    after = stored(caller, "after")
    wait_for(lambda: queues.depth(broker, queue), "the second message")
    assert ids_in(broker, queue) == {str(after.id)}


def test_messages_that_close_the_channel_cost_their_neighbours_nothing(site, caller, broker, queue):
    clashing = f"{queue}-clashing"
    with queues.channel_of(broker) as channel:
        channel.queue_declare(clashing, durable=True, arguments={"x-max-length": 9})
    faults = [{"queue": clashing}, {"user_id": "somebody-else"}]
    calls = [stored(caller, f"{n}", **options) for n, options in enumerate([{}, *faults, {}] * 4)]
    sweep(site)

    states = [caller.row(call.id).state for call in calls]
    assert states == ["sent", "pending", "failed", "sent"] * 4
    assert "user_id" in caller.row(calls[2].id).reason
    broker.process.wait_for_output("operation basic.publish caused a channel exception")
    assert ids_in(broker, queue) == ids_of(caller, calls, "sent")


class TestWhereTransientQueuesAreForbidden:
    """Declaring one closes the connection. RabbitMQ 4 closes only the channel for other faults."""

    @pytest.fixture
    def broker(self):
        with RabbitMQ("deprecated_features.permit.transient_nonexcl_queues = false") as server:
            yield server

    def test_messages_that_close_the_connection_or_go_astray_hold_up_no_other(
        self, deploy, broker, queue
    ):
        unfit = {
            "transient": {"exchange": "transient", "queue_durable": False},
            "plugin": {"exchange": "delayed", "exchange_type": "x-delayed-message"},
        }
        site = deploy(task_default_queue=queue, task_queues={queue: {}, **unfit})
        caller, astray = site.caller(), {"exchange": "nowhere", "routing_key": "k"}
        faults = [{"queue": "transient"}, {"queue": "plugin"}, {"immediate": True}, *[astray] * 4]
        calls = [stored(caller, f"{n}", **each) for n, each in enumerate([*faults, *[{}] * 10])]
        sweep(site)

        states = [caller.row(call.id).state for call in calls]
        assert states == ["pending", "pending", "failed", *["pending"] * 4, *["sent"] * 10]
        assert ids_in(broker, queue) == ids_of(caller, calls, "sent")
        for method in ("queue.declare", "basic.publish"):
            broker.process.wait_for_output(f"operation {method} caused a connection exception")


def test_ticks_expire_in_the_queue(site, broker, queue):
    site.beat()
    wait_for(lambda: queues.depth(broker, f"{queue}.cadence"), "a tick")

    assert queues.take(broker, f"{queue}.cadence")[0].properties["expiration"] == "120000"
