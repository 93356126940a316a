"""No setting is changed here, so these take as long as users would wait."""

import time
from datetime import timedelta

import pytest

from harness import queues
from harness.waiting import wait_for
from tests.system.support import NOW, SECOND, labelled, reaches, settled, started, timed

pytestmark = [pytest.mark.system, pytest.mark.slow]


@pytest.fixture
def site(deploy):
    return deploy(cadence={})


def test_a_killed_workers_call_and_a_wiped_brokers_calls_are_back_within_90_seconds(
    site, broker, broker_name, worker, caller, record
):
    caller.delay("hold", "held", after=NOW)
    started(record, "held")
    worker.kill()
    killed_at = time.time()
    caller.delay_many("work", labelled(20), after=NOW)
    # The killed worker's last long poll may still be open, and takes up to ten into the void.
    least = 10 if broker_name == "sqs" else 20
    wait_for(lambda: queues.depth(broker) >= least, "the messages")
    down = timed(broker.wipe)  # RabbitMQ restarts for this, and nothing can be sent meanwhile.
    wiped_at = time.time()
    record.release("held")
    site.worker()

    assert settled(caller) == {"done": 21}
    rescued = record.starts("held")[1].time - killed_at - down
    resent = max(start.time for start in record.starts() if start.label != "held") - wiped_at
    print(f"Back after: killed worker {rescued:.0f} s, wiped broker {resent:.0f} s")
    assert max(rescued, resent) < 90
    assert len(record.starts()) == 22


def test_calls_200_ms_and_a_minute_ahead_start_on_time_and_never_early(worker, caller, record):
    # A first call also pays for imports and new connections, which take seconds on a busy machine.
    reaches(caller, caller.delay("work", "first", after=NOW), "done")
    far = caller.delay("work", "a minute", after=60 * SECOND)
    calls = {"a minute": far}
    for number in range(5):
        label = f"200 ms ({number})"
        calls[label] = caller.delay("work", label, after=timedelta(milliseconds=200))
        reaches(caller, calls[label], "done")
    reaches(caller, far, "done", timeout=120)

    starts = record.starts()[1:]
    lateness = {start.label: start.time - calls[start.label].due for start in starts}
    print(
        "Late by:", ", ".join(f"{label} {late * 1000:.1f} ms" for label, late in lateness.items())
    )
    assert len(starts) == len(calls)
    # A call that waited for a sweep would be up to 5 s late.
    assert all(0 <= late < 1 for late in lateness.values())
