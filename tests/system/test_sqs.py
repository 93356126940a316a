"""SQS, as moto's server plays it."""

import signal
import time

import pytest

from cadence_app.celeryapp import call_header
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
    timed,
)

pytestmark = pytest.mark.system

#: Calls go out ten minutes ahead, and nothing is probed for.
PATIENT = {"DISCRETENESS": 300, "LEASE": 600}
LATER = 500 * SECOND


@pytest.fixture
def broker(shared):
    server = shared("sqs")
    queues.remove_all(server)
    return server


def create(broker, name, **attributes):
    return broker.client().create_queue(QueueName=name, Attributes=attributes)["QueueUrl"]


def stored(caller, *args, **options):
    """A call that is due, and that only a sweep will send."""
    call = caller.delay("echo", *args, options=options, after=3600 * SECOND)
    now = int(time.time() * 1e6)
    caller.overwrite(call.id, due_at=now, wake_at=now)
    return call


def sweep(site):
    return site.manage("cadence", "sweep").wait()


def test_calls_run_once_never_early_on_a_worker_that_names_its_queue(deploy, broker):
    site = deploy(task_routes={"work": {"queue": "shop.orders"}})
    caller = site.caller()
    site.beat()
    site.worker("--queues=shop.orders")
    cancelled = caller.delay("work", "cancelled", after=2 * SECOND)
    assert caller.cancel(cancelled.id) is True
    caller.delay_many("work", labelled(30), after=3 * SECOND)

    assert settled(caller) == {"done": 30, "cancelled": 1}
    assert starts_by_label(site.record) == once_each(labelled(30))
    assert all(start.time >= start.due for start in site.record.starts())
    assert site.record.events("received", "cadence_app.sweep")
    urls = broker.client().list_queues()["QueueUrls"]
    assert {url.rpartition("/")[2] for url in urls} == {"shop-orders", "celery-cadence"}


def test_ten_messages_go_in_a_request(site, caller, broker):
    caller.delay_many("work", labelled(100), after=3600 * SECOND)
    now = int(time.time() * 1e6)
    change = f"DelayedCall.objects.update(due_at={now}, wake_at={now})"
    assert site.manage("shell", "-c", change).wait() == 0
    before = broker.process.output().count("POST /")
    assert sweep(site) == 0

    assert broker.process.output().count("POST /") - before < 25
    assert queues.depth(broker) == 100


def test_a_message_that_sqs_will_never_take_fails_alone(site, caller, broker):
    create(broker, "celery", MaximumMessageSize="4096")
    calls = [stored(caller, "small"), stored(caller, "large", "x" * 5000)]
    calls += [stored(caller, "odd", MessageGroupId=7), stored(caller, "small")]
    assert sweep(site) == 0

    assert [caller.row(call.id).state for call in calls] == ["sent", "failed", "failed", "sent"]
    assert "shorter than 4096 bytes" in caller.row(calls[1].id).reason
    assert "MessageGroupId" in caller.row(calls[2].id).reason
    assert queues.depth(broker) == 2


def test_a_queue_that_cannot_be_created_fails_no_call(deploy):
    site = deploy(broker_transport_options={"sqs-creation-attributes": {"DelaySeconds": 1}})
    caller = site.caller()
    stored(caller, "waits")
    assert sweep(site) == 0

    assert caller.states() == {"pending": 1}
    assert logged(site, "refused 1 calls")


def test_a_queue_deleted_under_an_open_connection_is_created_again(deploy, broker):
    site = deploy({"DISCRETENESS": 1, "LEASE": 600})
    caller, url = site.caller(), create(broker, "celery")
    site.sweeper()
    stored(caller, "before")
    wait_for(lambda: queues.depth(broker), "the first message")
    broker.client().delete_queue(QueueUrl=url)

    after = stored(caller, "after")
    wait_for(lambda: logged(site, "refused 1 calls"), "the refusal")
    wait_for(lambda: queues.depth(broker), "the second message")
    assert [message.headers["id"] for message in queues.take(broker)] == [str(after.id)]


def test_predefined_queues_must_have_the_own_queue_and_others_wait(deploy, broker):
    def predefined(*names):
        urls = {name: {"url": create(broker, name)} for name in names}
        options = {"predefined_queues": urls, "queue_name_prefix": "shop-"}
        return deploy(broker_transport_options=options)

    check = predefined("shop-celery").manage("check")
    assert check.wait() == 1
    assert "predefined_queues lacks 'shop-celery-cadence'" in check.output()

    site = predefined("shop-celery", "shop-celery-cadence")
    caller = site.caller()
    site.beat()
    site.worker()
    astray = stored(caller, "astray", queue="unlisted")
    reaches(caller, stored(caller, "listed"), "done")
    wait_for(lambda: logged(site, "'unlisted' refused 1 calls"), "the refusal")
    wait_for(lambda: site.record.events("received", "cadence_app.sweep"), "a tick")
    assert caller.cancel(astray.id) is True


def test_on_a_fifo_queue_a_later_call_holds_up_no_other_and_a_retry_arrives(deploy):
    site = deploy(PATIENT, task_default_queue="jobs.fifo")
    caller = site.caller()
    site.worker()
    caller.delay("work", "later", after=LATER)
    wait_for(lambda: site.record.events("received", "work"), "the later call's message")

    caller.send_plain("work", "plain")
    options = {"MessageDeduplicationId": "fixed"}
    call = caller.delay("retry", "retried", 1, 0.2, options=options, after=NOW)

    reaches(caller, call, "done", timeout=30)
    started(site.record, "plain")
    assert starts_by_label(site.record) == {"plain": 1, "retried": 2}


def test_a_message_delivered_again_while_it_is_held_starts_once(deploy):
    site = deploy(PATIENT, broker_transport_options={"visibility_timeout": 1})
    caller = site.caller()
    site.worker()
    call = caller.delay("work", "held", after=4 * SECOND)

    reaches(caller, call, "done")
    reaches(caller, caller.delay("work", "marker-", after=SECOND), "done")
    assert len(site.record.events("received", "work")) > 2
    assert starts_by_label(site.record) == {"held": 1}


def test_a_worker_that_stops_hands_back_the_calls_it_holds(deploy, broker):
    # A long poll would outlive the worker, and take what it hands back.
    options = broker.celery["broker_transport_options"] | {"wait_time_seconds": 0}
    site = deploy(PATIENT, broker_transport_options=options)
    caller, worker = site.caller(), site.worker()
    caller.delay_many("work", labelled(10), after=LATER)
    wait_for(lambda: len(site.record.events("received", "work")) == 10, "the messages")

    worker.stop(signal.SIGTERM)

    # kombu puts the originals back too, but hidden for ten seconds.
    assert len({message.headers["id"] for message in queues.take(broker)}) == 10


@pytest.mark.parametrize(("backlog", "is_evidence"), [(5, True), (6, False)])
def test_a_probe_that_may_overtake_a_backlog_proves_no_loss(deploy, broker, backlog, is_evidence):
    site = deploy(PATIENT)
    caller = site.caller()
    call = stored(caller, "late")
    caller.overwrite(call.id, state="sent")
    for _ in range(backlog):
        caller.send_plain("work", "plain")

    # moto takes many minutes over a backlog of the real size.
    code = "from cadence_app.dispatch import send, sweep; send.MAX_OVERTAKEN = 5; sweep.sweep()"
    assert site.manage("shell", "-c", code).wait() == 0

    [copy] = [each for each in queues.take(broker) if each.headers["id"] == str(call.id)]
    assert bool(call_header.read(copy.headers[call_header.NAME]).probe) == is_evidence


def test_the_largest_arguments_arrive_whole_and_again_on_a_retry(deploy, broker):
    create(broker, "celery", MaximumMessageSize="262144")
    site = deploy()
    caller = site.caller()
    site.sweeper()
    site.worker()
    texts = {"dense": [0] * 31_000, "largest": "x" * 999_000}
    for label, text in texts.items():
        caller.delay("echo", label, text, after=NOW)
    retried = caller.delay("retry", "r" * 100_000, 1, 0.1, after=NOW)

    assert settled(caller) == {"done": 3}
    for label, text in texts.items():
        assert [start.detail for start in site.record.starts(label)] == [repr(((text,), {}))]
    starts = [start for start in site.record.starts() if start.call == str(retried.id)]
    assert [start.detail["retries"] for start in starts] == [0, 1]


@pytest.mark.impatient
def test_neither_arming_nor_a_sweep_hangs_on_a_frozen_broker(site, caller, broker):
    broker.freeze()

    seconds = timed(lambda: [caller.delay("work", *args, after=NOW) for args in labelled(20)])
    # botocore's own timeouts would take five minutes.
    assert site.manage("cadence", "sweep").wait(timeout=40) == 1
    broker.thaw()

    assert seconds < 5
    assert logged(site, "broker cannot be reached", "timeout")
    site.sweeper()
    site.worker()
    assert settled(caller) == {"done": 20}
