"""Schedules on real sweeps and workers."""

import time
from collections import defaultdict
from itertools import pairwise

import pytest

from harness.deployment import Deployment
from harness.waiting import wait_for
from tests.system.support import SECOND, labelled, outlast, settled, started

pytestmark = pytest.mark.system

EACH = {"missed": "catch_up", "overlap": "queue"}


def unbroken(times, gap):
    return all(b - a == pytest.approx(gap, abs=1e-4) for a, b in pairwise(times))


def test_each_occurrence_is_made_once_while_sweeps_and_workers_are_killed(site, caller, record):
    doomed = [site.beat(), site.sweeper(), site.worker()]
    site.sweeper()
    site.worker()
    caller.schedule("work", labelled(10), every=2 * SECOND, **EACH)
    for process in doomed:
        started(record, times=len(record.starts()) + 5)
        process.kill()
    killed = time.time()
    wait_for(
        lambda: len({start.label for start in record.starts() if start.due > killed + 2}) == 10,
        "every schedule to catch up",
        timeout=200,
    )
    assert caller.unschedule("call-") == 10
    settled(caller)

    made = defaultdict(list)
    for key, due, _ in caller.occurrences():
        made[key].append(due)
    assert len(made) == 10
    assert all(unbroken(times, 2) for times in made.values())
    starts = record.starts()
    assert len(starts) == len({(start.label, start.due, start.attempt) for start in starts})
    assert all(start.time >= start.due for start in starts)
    done = {(key, due) for key, due, state in caller.occurrences() if state == "done"}
    assert done <= {(end.label, end.due) for end in record.ends()}


def test_close_occurrences_need_no_sweep_and_never_run_together(site, caller, record):
    site.worker()
    caller.schedule("work", [("slow", 0.3)], every=SECOND / 5, **EACH)
    starts = started(record, "slow", times=6)[:6]
    assert unbroken([start.due for start in starts], 0.2)
    assert all(end.time < start.time for end, start in zip(record.ends(), starts[1:], strict=False))


def test_a_long_run_has_the_next_ones_skipped(worker, caller, record):
    caller.schedule("hold", [("long",)], every=SECOND, missed="catch_up", overlap="skip")
    started(record, "long")

    def skipped():
        return [due for _, due, state in caller.occurrences() if state == "skipped"]

    wait_for(lambda: len(skipped()) >= 2, "two skips")
    assert len(record.starts()) == 1
    record.release("long")
    wait_for(lambda: record.starts()[-1].due > skipped()[1], "a run after the skips")
    assert {start.due for start in record.starts()}.isdisjoint(skipped())


def test_declarations_follow_a_rolling_deploy(site, caller, record):
    old = site.worker(SITE_PERIODIC="old", SITE_PULSE="1")
    sweeper = site.manage("cadence", "sweep", "--forever", SITE_PERIODIC="old", SITE_PULSE="1")
    started(record, "old", times=2)
    started(record, "sliced", times=2)

    site.worker(SITE_PERIODIC="new")
    site.manage("cadence", "sweep", "--forever", SITE_PERIODIC="new")
    started(record, "new", times=4)
    sweeper.stop()
    old.stop()
    stopped = time.time()
    outlast(caller, 5)

    first_due = {
        start.due: start.label for start in record.starts() if start.label in ("old", "new")
    }
    dues, labels = zip(*sorted(first_due.items()), strict=True)
    assert unbroken(dues, 1)
    assert list(labels) == sorted(labels, reverse=True)
    slices = record.starts("sliced")
    assert all(start.detail == [3, start.due % 3] for start in slices)
    assert slices[-1].due <= stopped + 2


def test_a_worker_does_not_start_with_a_declaration_that_does_not_fit(
    postgres, new_database, watch
):
    site = watch(Deployment(new_database(postgres, template="migrated"), "memory://"))
    with pytest.raises(RuntimeError, match="The schedule declared on work cannot be kept"):
        site.worker(SITE_PERIODIC="too many arguments")
    assert site.processes[0].wait() != 0
