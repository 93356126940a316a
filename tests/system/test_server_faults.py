import time
from contextlib import suppress
from functools import partial
from urllib.parse import urlsplit

import pytest

from harness import queues
from harness.deployment import Deployment
from harness.waiting import wait_for
from tests.system.support import (
    NOW,
    QUICK,
    RESCUE,
    SECOND,
    labelled,
    logged,
    once_each,
    outlast,
    reaches,
    schedulers,
    settled,
    started,
    starts_by_label,
    timed,
)

pytestmark = pytest.mark.system


@pytest.mark.parametrize("fault", ["freeze", "kill"])
@pytest.mark.impatient
def test_arming_does_not_wait_on_a_broken_broker_and_every_call_runs_once_it_is_back(
    broker, worker, caller, record, fault
):
    outlast(caller, 0)
    getattr(broker, fault)()

    seconds = timed(lambda: [caller.delay("work", *args, after=NOW) for args in labelled(20)])
    broker.revive()

    print(f"Armed 20 calls in {seconds:.2f} s.")
    assert seconds < 2
    assert settled(caller) == {"done": 21}
    assert starts_by_label(record) == once_each(labelled(20))


@pytest.mark.impatient
def test_a_broker_that_is_slow_to_answer_gets_each_call_once(site, broker, caller):
    broker.freeze()
    caller.delay_many("work", labelled(50), after=NOW)
    broker.thaw()

    wait_for(lambda: queues.depth(broker) == 50, "the messages")
    assert caller.states() == {"sent": 50}


@pytest.mark.impatient
def test_calls_are_left_to_the_sweep_when_a_slow_publish_fails_in_the_end(site, broker, caller):
    broker.freeze()
    caller.delay_many("work", labelled(50), after=NOW)
    assert caller.states() == {"sent": 50}

    wait_for(lambda: caller.states() == {"pending": 50}, "the calls to be released")
    assert logged(site, "WARNING", "will be sent by a sweep")


def test_calls_that_a_broker_lost_all_run(site, broker, beat, caller, record):
    sent, queued = labelled(50), labelled(150, "queued")
    caller.delay_many("work", sent, after=NOW)
    wait_for(lambda: queues.depth(broker) >= 50, "the messages")
    caller.delay_many("echo", queued, after=NOW)
    wait_for(lambda: caller.states() == {"sent": 50, "queued": 150}, "the backlog")
    broker.wipe()
    broker.restart()
    site.worker()

    assert settled(caller) == {"done": 200}
    assert starts_by_label(record) == once_each(sent + queued)


@schedulers
def test_beat_and_workers_ride_out_a_database_outage_longer_than_the_lease(
    site, database, caller, record, scheduler
):
    processes = [site.beat(f"--scheduler={scheduler}"), site.worker(concurrency=4)]
    live = caller.delay("hold", "live", after=NOW, backoff=SECOND)
    caller.delay("hold", "ends meanwhile", after=NOW, backoff=SECOND)
    started(record, times=2)
    caller.delay("work", "due meanwhile", after=1.9 * SECOND)
    cancelled = caller.delay("work", "cancelled", after=1.9 * SECOND)
    assert caller.cancel(cancelled.id) is True

    database.stop()
    down_at = time.time()
    record.release("ends meanwhile")
    time.sleep(RESCUE)  # The length of the outage, in which every lease runs out.
    assert [start for start in record.starts() if start.time > down_at + 1] == []
    database.start()
    wait_for(caller.reconnect, "the database")

    outlast(caller, RESCUE)
    record.release("live")
    assert reaches(caller, live, "done").attempt == 1
    assert settled(caller) == {"done": 4, "cancelled": 1}
    assert starts_by_label(record) == {"live": 1, "ends meanwhile": 1, "due meanwhile": 1}
    assert all(process.running for process in processes)


def failed_to_reconnect(worker, crash):
    """Return whether the worker has lost the broker that many times, and tried again in vain."""
    since_each = worker.output().split("Connection to broker lost")[crash:]
    return any("Cannot connect to" in output for output in since_each)


@pytest.mark.parametrize("pool", ["prefork", "threads"])
def test_a_worker_that_holds_messages_outlives_each_crash_of_the_broker(
    site, beat, broker, broker_name, caller, pool
):
    worker = site.worker(f"--pool={pool}")
    for crash in range(1, 3):
        call = caller.delay("work", f"held-{crash}", after=1.9 * SECOND)
        worker.wait_for_output(f"work[{call.id}] received")
        broker.kill()
        if broker_name == "sqs":  # It is polled, and kombu takes a failed poll for an empty one.
            started(site.record, f"held-{crash}")
        else:
            # Now and then a worker logs nothing while the broker is down. It must recover too.
            with suppress(TimeoutError):
                worker.wait_until(partial(failed_to_reconnect, worker, crash), "a retry", 20)
        broker.start()

        worker.wait_until(lambda call=call: caller.row(call.id).state == "done", "the call")


def test_a_worker_outlives_an_acknowledgement_that_comes_after_a_crash_of_redis(
    postgres, redis, new_database, watch
):
    """Late acknowledgement makes sure of an order that otherwise comes by chance."""
    url, late = new_database(postgres, template="migrated"), {"task_acks_late": True}
    site = watch(Deployment.on(url, redis, cadence=QUICK, celery=late))
    site.sweeper()
    worker, caller = site.worker("--pool=threads"), site.caller()
    call = caller.delay("hold", "held", after=NOW)
    started(site.record, "held")
    redis.kill()
    worker.wait_until(partial(failed_to_reconnect, worker, 1), "a retry")
    site.record.release("held")
    reaches(caller, call, "done")
    redis.start()

    after = caller.delay("work", "after", after=NOW)
    worker.wait_until(lambda: caller.row(after.id).state == "done", "the next call")


REFUSALS = "read-only transaction", "READ ONLY transaction", "primary"


def test_workers_recover_from_connections_made_while_the_database_was_read_only(
    site, worker, caller, database
):
    outlast(caller, 0)
    call = caller.delay("work", "call", after=1.5 * SECOND)
    with database.read_only(urlsplit(site.database_url).path[1:]):
        worker.wait_until(
            lambda: any(words in worker.output() for words in REFUSALS), "a write to be refused"
        )
    wait_for(caller.reconnect, "the database")

    assert reaches(caller, call, "done").attempt == 1
