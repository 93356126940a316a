"""Two deployments, each with its own Redis, on one database."""

import time

import pytest

from harness.deployment import Deployment
from harness.servers import Redis
from harness.waiting import wait_for
from tests.system.support import (
    DATABASE_SCHEDULER,
    NOW,
    QUICK,
    SECOND,
    aware,
    labelled,
    once_each,
    reaches,
    settled,
    started,
    starts_by_label,
    status,
)

pytestmark = pytest.mark.system


@pytest.fixture
def far_broker():
    with Redis() as server:
        yield server


@pytest.fixture
def region(database, broker, far_broker, new_database, watch):
    """Makes a deployment on the one database and the broker given."""
    url = new_database(database, template="migrated")

    def region(server, **cadence):
        return watch(Deployment.on(url, server, cadence=QUICK | cadence))

    return region


def codes(site):
    return [problem["code"] for problem in status(site)[1]["problems"]]


def kill(site):
    for process in site.processes:
        process.kill()


def test_a_region_is_lost_taken_over_and_comes_back(region, broker, far_broker):
    east, west = region(broker), region(far_broker, REGION=1)
    for site in (east, west):
        site.beat()
        site.worker(concurrency=1)
    here, there = east.caller(), west.caller()
    reaches(here, here.delay("work", "east", after=3 * SECOND), "done")
    assert codes(east) == []

    running = there.delay("hold", "running", after=NOW)
    started(west.record, "running")
    there.delay_many("work", labelled(50, "sent"), after=NOW)
    pending = [there.delay("work", label, after=3600 * SECOND) for (label,) in labelled(5)]
    assert there.states() == {"done": 1, "running": 1, "sent": 50, "pending": 5}
    kill(west)
    far_broker.kill()
    for call in pending:
        here.reschedule(call.id, aware(time.time()))

    wait_for(lambda: codes(east) == ["unswept_region"], "the loss to be reported")
    assert starts_by_label(east.record) == {"east": 1}

    kill(east)
    both = region(broker, REGIONS=[0, 1])
    both.record.release("running")
    both.beat()
    both.worker()
    here = both.caller()
    assert settled(here) == {"done": 57}
    expected = [("running",), *labelled(50, "sent"), *labelled(5)]
    assert starts_by_label(both.record) == once_each(expected)
    assert (here.row(running.id).attempt, here.row(running.id).region) == (2, 0)
    assert codes(both) == []

    far_broker.revive()
    west.beat()
    west.worker(concurrency=1)
    wait_for(lambda: codes(west) == ["region_overlap"], "the overlap to be reported")
    kill(both)
    east.beat()
    wait_for(lambda: codes(west) == [], "the report to end")
    there = west.caller()
    reaches(there, there.delay("work", "back", after=3 * SECOND), "done")
    assert starts_by_label(west.record) == {"running": 1, "back": 1}


def test_two_deployments_of_one_rank_run_each_call_once_though_one_is_killed(
    region, broker, far_broker
):
    sites = one, other = region(broker), region(far_broker)
    for site in sites:
        site.beat()
        site.worker()
    caller, far_caller = one.caller(), other.caller()
    wait_for(lambda: codes(one) == ["region_overlap"], "the overlap to be reported")
    for wave in range(6):
        after = (3 + wave / 2) * SECOND
        caller.delay_many("work", labelled(50, f"wave-{wave}"), after=after)
    assert settled(caller) == {"done": 300}

    last = far_caller.delay_many("work", labelled(50, "lost"), after=2 * SECOND)
    kill(other)
    far_broker.kill()

    assert settled(caller) == {"done": 300 + last}
    starts = starts_by_label(one.record) + starts_by_label(other.record)
    assert (len(starts), set(starts.values())) == (350, {1})
    wait_for(lambda: codes(one) == [], "the report to end")


@pytest.mark.beat
def test_regions_that_share_beats_table_each_tick_their_own_queue(region, broker, far_broker):
    scheduler = f"--scheduler={DATABASE_SCHEDULER}"
    east = region(broker, QUEUE="east")
    west = region(far_broker, REGION=1, QUEUE="west", DISCRETENESS=3600)
    east.worker(concurrency=1)

    def east_ticks(count):
        def ticks():
            return len(east.record.events("received", "cadence_app.sweep"))

        before = ticks()
        wait_for(lambda: ticks() >= before + count, "the faster region's ticks")

    # The beat that starts last writes the shared entry. Each region has a turn at that.
    west.beat(scheduler).wait_for_output("beat: Starting")
    east.beat(scheduler)
    east_ticks(7)  # Longer than the other beat sleeps before it reads the table again.
    west.beat(scheduler).wait_for_output("beat: Starting")
    east_ticks(4)

    with far_broker.client() as client:
        assert not client.exists("east", "west")
