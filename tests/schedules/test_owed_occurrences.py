"""Occurrences that are already due when a schedule gets new times, or when an outage begins."""

import pytest

from cadence_app import unschedule
from cadence_app.schedules import edit
from tests.sample.tasks import labels, note
from tests.schedules.support import due, hourly
from tests.support import HOUR, MINUTE, SECOND

OWED = {"drop": [], "latest": [5], "catch_up": [1, 2, 3, 4, 5]}


@pytest.mark.parametrize("armed", [False, True], ids=["unarmed", "armed"])
@pytest.mark.parametrize("missed", OWED)
@pytest.mark.parametrize("old", [{}, {"cron": "@hourly"}], ids=["every", "cron"])
@pytest.mark.parametrize("new", [{"every": 15 * MINUTE}, {"cron": "15,45 * * * *"}], ids=str)
def test_the_policy_decides_on_what_is_owed_under_the_old_times(timeline, old, new, missed, armed):
    hourly(missed=missed, **old)
    timeline.jump(5.5 * HOUR)
    if armed:
        timeline.sweep()
    hourly(missed=missed, **new)
    timeline.advance(20 * MINUTE)
    assert due() == [*OWED[missed], 5.75]


def test_what_is_owed_outlasts_any_number_of_changes(timeline):
    hourly(missed="catch_up")
    timeline.jump(2.5 * HOUR)
    stored = hourly(missed="catch_up", cron="15 * * * *")
    timeline.jump(2 * HOUR)
    terms = {"missed": "catch_up", "overlap": "skip", "cron": "45 * * * *"}
    assert edit.edit(stored, edit.revision_token(stored), **terms)
    timeline.jump(HOUR)
    hourly(note.s("new"), **terms)
    timeline.advance(HOUR)
    assert (due(), set(labels())) == ([1, 2, 3.25, 4.25, 4.75, 5.75], {"new"})


def test_nothing_is_owed_once_it_has_ended(timeline):
    hourly(missed="catch_up")
    timeline.jump(5.5 * HOUR)
    hourly(missed="catch_up", every=2 * HOUR)
    unschedule("k")
    hourly(missed="catch_up")
    timeline.advance(HOUR)
    assert due() == [6.5]


@pytest.mark.parametrize("missed", OWED)
def test_under_queue_the_policy_covers_one_that_was_sent_before_an_outage(timeline, missed):
    hourly(missed=missed, overlap="queue")
    timeline.advance(HOUR - SECOND)
    timeline.jump(4.5 * HOUR)
    timeline.run_due()
    assert due() == OWED[missed]
