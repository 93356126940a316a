import re
import signal
import time
from datetime import datetime
from uuid import uuid4

import kombu
import pytest

from harness import queues
from harness.waiting import wait_for
from tests.system.support import (
    NOW,
    SECOND,
    aware,
    labelled,
    logged,
    once_each,
    outlast,
    reaches,
    schedulers,
    settled,
    starts_by_label,
    status,
)

pytestmark = pytest.mark.system

PAST_THE_LOOK_AHEAD = 3 * SECOND


@schedulers
def test_no_call_runs_again_when_beat_is_killed_and_restarts(site, caller, record, scheduler):
    beat = site.beat(f"--scheduler={scheduler}")
    site.worker()
    caller.delay_many("work", labelled(500), after=PAST_THE_LOOK_AHEAD)
    assert settled(caller) == {"done": 500}

    beat.kill()
    beat.start()

    outlast(caller, PAST_THE_LOOK_AHEAD.seconds)
    assert starts_by_label(record) == once_each(labelled(500))
    assert record.events("received", "cadence_app.sweep")


def test_three_beats_and_three_sweeps_give_one_start_each(site, worker, caller, record):
    others = [site.beat(), site.beat(), site.sweeper(), site.sweeper(), site.sweeper()]
    site.worker()
    calls = []
    for wave in range(6):
        calls += labelled(100, f"wave-{wave}")
        caller.delay_many("work", calls[-100:], after=PAST_THE_LOOK_AHEAD + wave * SECOND / 2)

    assert settled(caller) == {"done": 600}
    assert starts_by_label(record) == once_each(calls)
    assert all(process.running for process in others)


def test_calls_run_when_the_sweep_is_killed_between_claiming_and_publishing(site, caller, record):
    due = time.time() + PAST_THE_LOOK_AHEAD.seconds
    caller.delay_many("work", labelled(10), at=aware(due))
    sweep = site.manage("cadence", "sweep", "--forever", SITE_DIES_ON_PUBLISH="1")
    assert sweep.wait() == -signal.SIGKILL
    assert caller.states() == {"sent": 10}

    site.beat()
    site.worker()

    assert settled(caller) == {"done": 10}
    assert starts_by_label(record) == once_each(labelled(10))


@pytest.mark.any_pair
def test_sweep_forever_stands_in_for_beat_and_stops_cleanly_on_sigterm(site, caller):
    sweeper = site.sweeper()
    site.worker()
    reaches(caller, caller.delay("work", "call", after=PAST_THE_LOOK_AHEAD), "done")

    sweeper.send(signal.SIGTERM)

    assert sweeper.wait() == 0
    assert "Traceback" not in sweeper.output()


TICKS = "celery.cadence"


def send_aged(broker, tick, ages):
    """Send the messages that beat would have sent that many seconds before `tick`."""
    form = {"content_type": tick.content_type, "content_encoding": tick.content_encoding}
    began = time.time()
    with queues.channel_of(broker) as channel:
        for age in ages:
            seconds = age - (time.time() - began)  # The last is fresh, however slow the broker.
            expires = datetime.fromisoformat(tick.headers["expires"]) - seconds * SECOND
            headers = tick.headers | {"id": str(uuid4()), "expires": expires.isoformat()}
            kombu.Producer(channel).publish(tick.body, routing_key=TICKS, headers=headers, **form)


def all_handled(worker, count):
    return len(re.findall(r"Discarding revoked|sweep\[\S+\] succeeded", worker.output())) >= count


@schedulers
def test_an_hour_of_ticks_with_no_worker_expire_or_return_at_once(deploy, broker, scheduler):
    site = deploy(cadence={})
    beat = site.beat(f"--scheduler={scheduler}")
    wait_for(lambda: queues.depth(broker, TICKS), "a tick")
    beat.kill()
    send_aged(broker, queues.take(broker, TICKS)[0], range(3595, -5, -5))

    worker = site.worker(SITE_NOTES_CLAIMS="1")
    wait_for(lambda: all_handled(worker, 720), "the ticks to be taken", timeout=120, interval=0.5)
    worker.stop()

    claims = len(site.record.starts("claim"))
    ticks = len(site.record.events("received", "cadence_app.sweep"))
    print(f"Of 720 ticks, {ticks} had not expired and {claims} swept.")
    assert ticks <= 24
    assert 1 <= claims <= ticks / 3


@pytest.mark.any_pair
def test_without_beat_status_fails_and_arming_warns_once(site, caller):
    site.worker()
    for (label,) in labelled(20):
        caller.delay("work", label, after=3600 * SECOND)

    code, report = status(site)
    assert (code, [problem["code"] for problem in report["problems"]]) == (1, ["no_sweep"])
    assert len(logged(site, "WARNING/cadence_app", "sweep")) == 1

    site.beat()
    wait_for(lambda: status(site)[0] == 0, "status to pass")


def test_status_names_a_queue_that_nobody_drains(site, worker, caller):
    caller.delay("work", "call", options={"queue": "forgotten"}, after=NOW)

    def causes():
        problems = status(site)[1]["problems"]
        return [problem["cause"] for problem in problems if problem["code"] == "undrained_queue"]

    [cause] = wait_for(causes, "the queue to be reported", interval=2)
    assert "forgotten" in cause


def test_status_reports_a_host_whose_clock_is_30_seconds_off(deploy):
    site = deploy(cadence={"DISCRETENESS": 60})  # So that one sweep stays recent throughout.
    assert site.manage("cadence", "sweep").wait() == 0
    assert status(site)[0] == 0

    code, report = status(site, SITE_CLOCK_AHEAD="30")

    assert code == 1
    assert "clock_skew" in [problem["code"] for problem in report["problems"]]
    assert report["skew_seconds"] == pytest.approx(30, abs=2)
