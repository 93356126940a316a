"""RabbitMQ's quorum queues, on which a worker's prefetch limit is fixed."""

import signal
import time
from uuid import uuid4

import pytest
from celery import Celery

from harness import queues
from harness.waiting import wait_for
from tests.system.support import (
    NOW,
    SECOND,
    labelled,
    logged,
    once_each,
    reaches,
    settled,
    started,
    starts_by_label,
)

pytestmark = pytest.mark.system

#: Calls go out ten minutes ahead, and nothing is probed for.
PATIENT = {"DISCRETENESS": 300, "LEASE": 600}
LATER = 500 * SECOND


@pytest.fixture
def broker(shared):
    return shared("quorum")


@pytest.fixture
def queue():
    return f"queue-{uuid4()}"


@pytest.fixture
def site(deploy, queue):
    return deploy(PATIENT, task_default_queue=queue)


def received(record, count):
    wait_for(lambda: len(record.events("received", "work")) >= count, f"{count} messages")


def is_quorum(broker, queue):
    """RabbitMQ raises an error if it is there as another type."""
    with queues.channel_of(broker) as channel:
        channel.queue_declare(queue, passive=True)
        quorum = {"x-queue-type": "quorum"}
        return channel.queue_declare(queue, durable=True, auto_delete=False, arguments=quorum)


@pytest.mark.parametrize("pool", ["prefork", "threads"])
def test_calls_due_later_hold_up_neither_calls_due_now_nor_plain_tasks(site, caller, record, pool):
    site.worker("--prefetch-multiplier=1", f"--pool={pool}")
    caller.delay_many("work", labelled(100, "later"), after=LATER)
    wait_for(lambda: caller.states() == {"sent": 100}, "the calls to be sent")

    caller.send_plain("work", "plain")
    caller.delay_many("work", labelled(20, "soon"), after=SECOND * 1.5)
    started(record, times=21, timeout=30)

    assert starts_by_label(record) == once_each([("plain",), *labelled(20, "soon")])
    assert all(start.time >= start.due for start in record.starts() if start.due)


def test_a_worker_that_is_behind_leaves_calls_to_others(site, caller, record, broker, queue):
    site.worker("--prefetch-multiplier=2", concurrency=1)
    caller.delay("hold", "slow", after=NOW)
    started(record, "slow")
    caller.delay_many("work", labelled(5, "behind"), after=SECOND)
    last = caller.delay("work", "last", after=SECOND)
    wait_for(lambda: time.time() > last.due + 0.5, "the calls to fall due")

    caller.delay_many("work", labelled(20, "later"), after=LATER)
    wait_for(lambda: queues.depth(broker, queue) == 18, "all but two to stay in the queue")
    received(record, 8)
    assert queues.depth(broker, queue) == 18

    record.release("slow")
    received(record, 26)


def test_celerys_limit_on_held_messages_holds(deploy, broker, queue):
    site = deploy(PATIENT, task_default_queue=queue, worker_eta_task_limit=5)
    site.worker("--prefetch-multiplier=1")
    site.caller().delay_many("work", labelled(20), after=LATER)

    received(site.record, 5 + 2)  # Two more fill the prefetch slots.
    wait_for(lambda: queues.depth(broker, queue) == 13, "the rest to stay in the queue")
    # The worker answers from its event loop, after it has dealt with those messages.
    with Celery(broker=broker.url, set_as_current=False) as app:
        assert app.control.ping(timeout=60, limit=1)
    assert len(site.record.events("received", "work")) == 7
    assert queues.depth(broker, queue) == 13


def test_a_worker_that_stops_hands_back_the_calls_it_holds(site, caller, record, broker, queue):
    worker = site.worker()
    caller.delay_many("work", labelled(30), after=LATER)
    received(record, 30)

    worker.stop(signal.SIGTERM)

    assert len({message.headers["id"] for message in queues.take(broker, queue)}) == 30
    assert caller.states() == {"sent": 30}


def test_held_calls_outlive_a_restart_of_the_broker(deploy, broker, queue):
    site = deploy({"DISCRETENESS": 5, "LEASE": 600}, task_default_queue=queue)
    caller = site.caller()
    site.worker()
    site.sweeper()
    caller.delay_many("work", labelled(30), after=6 * SECOND)
    received(site.record, 30)

    broker.kill()
    broker.start()

    assert settled(caller) == {"done": 30}
    assert starts_by_label(site.record) == once_each(labelled(30))


def test_calls_held_by_a_worker_that_is_killed_are_found_by_a_probe(deploy, queue):
    site = deploy({"DISCRETENESS": 2, "LEASE": 2}, task_default_queue=queue)
    caller, worker = site.caller(), site.worker()
    caller.delay_many("work", labelled(30), after=3 * SECOND)
    received(site.record, 30)

    worker.kill()
    site.worker()
    site.sweeper()

    assert settled(caller) == {"done": 30}
    assert starts_by_label(site.record) == once_each(labelled(30))


def test_native_delayed_delivery_serves_plain_tasks_beside_calls(site, caller, record, broker):
    site.worker()
    send = "from harness.site.tasks import work; work.apply_async(['plain'], countdown=2)"
    call = caller.delay("work", "call", after=2.7 * SECOND)
    assert site.manage("shell", "-c", send).wait() == 0

    started(record, times=2)
    with queues.channel_of(broker) as channel:
        channel.exchange_declare("celery_delayed_27", "topic", passive=True)
    assert record.starts("call")[0].time >= call.due
    assert starts_by_label(record) == {"plain": 1, "call": 1}


@pytest.mark.parametrize(
    ("missing", "suffix"), [("quorum", "cadence"), ("classic", "cadence.quorum")]
)
def test_the_own_queue_is_a_quorum_queue_that_every_worker_consumes(
    deploy, broker, queue, missing, suffix
):
    site = deploy(task_default_queue=queue, task_create_missing_queue_type=missing)
    caller = site.caller()
    site.beat()
    site.worker(f"--queues={queue}-other")

    call = caller.delay("work", "swept", options={"queue": f"{queue}-other"}, after=3 * SECOND)
    reaches(caller, call, "done")
    wait_for(lambda: site.record.events("received", "cadence_app.sweep"), "a tick")
    assert is_quorum(broker, f"{queue}.{suffix}")
    assert not logged(site, "direct exchange")
