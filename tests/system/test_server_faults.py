import time

import psycopg
import pytest

from harness.waiting import wait_for
from tests.system.support import (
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
    timed,
)

pytestmark = pytest.mark.system


@pytest.mark.parametrize("fault", ["freeze", "kill"])
def test_arming_does_not_wait_on_a_broken_broker_and_every_call_runs_once_it_is_back(
    redis, worker, caller, record, fault
):
    outlast(caller, 0)
    getattr(redis, fault)()

    seconds = timed(lambda: [caller.delay("work", *args, after=NOW) for args in labelled(20)])
    redis.revive()

    print(f"Armed 20 calls in {seconds:.2f} s.")
    assert seconds < 2
    assert settled(caller) == {"done": 21}
    assert starts_by_label(record) == once_each(labelled(20))


def test_a_broker_that_is_slow_to_answer_gets_each_call_once(site, redis, caller):
    redis.freeze()
    caller.delay_many("work", labelled(50), after=NOW)
    redis.thaw()

    with redis.client() as client:
        wait_for(lambda: client.llen("celery") == 50, "the messages")
    assert caller.states() == {"sent": 50}


def test_calls_are_left_to_the_sweep_when_a_slow_publish_fails_in_the_end(site, redis, caller):
    redis.freeze()
    caller.delay_many("work", labelled(50), after=NOW)
    assert caller.states() == {"sent": 50}

    wait_for(lambda: caller.states() == {"pending": 50}, "the calls to be released")
    assert logged(site, "WARNING", "will be sent by a sweep")


def test_calls_that_a_broker_lost_all_run(site, redis, beat, caller, record):
    caller.delay_many("work", labelled(200), after=NOW)
    with redis.client() as client:
        wait_for(lambda: client.llen("celery") == 200, "the messages")
    redis.restart()
    site.worker()

    assert settled(caller) == {"done": 200}
    assert starts_by_label(record) == once_each(labelled(200))


@pytest.mark.parametrize(
    "scheduler",
    ["celery.beat:PersistentScheduler", "django_celery_beat.schedulers:DatabaseScheduler"],
    ids=["default", "database"],
)
def test_beat_and_workers_ride_out_a_database_outage_longer_than_the_lease(
    site, postgres, caller, record, scheduler
):
    processes = [site.beat(f"--scheduler={scheduler}"), site.worker(concurrency=4)]
    live = caller.delay("hold", "live", after=NOW, backoff=SECOND)
    caller.delay("hold", "ends meanwhile", after=NOW, backoff=SECOND)
    started(record, times=2)
    caller.delay("work", "due meanwhile", after=1.9 * SECOND)
    cancelled = caller.delay("work", "cancelled", after=1.9 * SECOND)
    assert caller.cancel(cancelled.id) is True

    postgres.stop()
    down_at = time.time()
    record.release("ends meanwhile")
    time.sleep(RESCUE)
    assert [start for start in record.starts() if start.time > down_at + 1] == []
    postgres.start()
    wait_for(caller.reconnect, "the database")

    outlast(caller, RESCUE)
    record.release("live")
    assert reaches(caller, live, "done").attempt == 1
    assert settled(caller) == {"done": 4, "cancelled": 1}
    assert starts_by_label(record) == {"live": 1, "ends meanwhile": 1, "due meanwhile": 1}
    assert all(process.running for process in processes)


@pytest.mark.parametrize("pool", ["prefork", "threads"])
def test_a_worker_that_holds_messages_outlives_each_crash_of_redis(site, beat, redis, caller, pool):
    worker = site.worker(f"--pool={pool}")
    for crash in range(1, 3):
        call = caller.delay("work", f"held-{crash}", after=1.9 * SECOND)
        worker.wait_for_output(f"work[{call.id}] received")
        redis.kill()
        worker.wait_until(
            lambda crash=crash: worker.output().count("Connection to broker lost") >= crash,
            "the worker to notice",
        )
        time.sleep(1)
        redis.start()

        worker.wait_until(lambda call=call: caller.row(call.id).state == "done", "the call")


def test_workers_recover_from_connections_made_while_the_database_was_read_only(
    site, worker, caller, postgres
):
    name = site.database_url.rpartition("/")[2]
    outlast(caller, 0)
    with psycopg.connect(postgres.url, autocommit=True) as admin:
        call = caller.delay("work", "call", after=1.5 * SECOND)
        admin.execute(f"ALTER DATABASE {name} SET default_transaction_read_only = on")
        admin.execute(
            "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = %s", [name]
        )
        worker.wait_for_output("read-only transaction")
        admin.execute(f"ALTER DATABASE {name} RESET default_transaction_read_only")
    wait_for(caller.reconnect, "the database")

    assert reaches(caller, call, "done").attempt == 1
