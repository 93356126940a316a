"""What `missed`, `overlap` and `overdue` do."""

import logging
from unittest.mock import patch

import pytest

from cadence_app import cancel, reschedule, runtime
from cadence_app.celeryapp.message import BrokerDown
from cadence_app.dispatch.sweep import SweepFailed, sweep
from cadence_app.models import DelayedCall, Schedule
from tests.sample.tasks import act, actions, batch, fail, labels, note, runs
from tests.schedules.support import START, began, due, history, hourly, lasting
from tests.support import DAY, HOUR, MINUTE, SECOND, raises, start_and_die

calls = DelayedCall.objects
AFTER_FIVE = {"drop": [], "latest": [5], "catch_up": [1, 2, 3, 4, 5]}


@pytest.mark.parametrize("overlap", ["skip", "queue"])
@pytest.mark.parametrize("missed", AFTER_FIVE)
@pytest.mark.parametrize("terms", [{}, {"cron": "@hourly"}], ids=["every", "cron"])
def test_down_for_five_occurrences(timeline, missed, overlap, terms):
    hourly(missed=missed, overlap=overlap, **terms)
    timeline.jump(5.5 * HOUR)
    timeline.run_due()
    assert due() == AFTER_FIVE[missed]
    timeline.advance(HOUR)
    assert due() == [*AFTER_FIVE[missed], 6]


@pytest.mark.parametrize("missed", AFTER_FIVE)
def test_down_from_just_after_an_occurrence_was_sent(timeline, missed):
    hourly(missed=missed)
    timeline.advance(HOUR - SECOND)
    assert history() == [(1, "sent")]
    timeline.jump(4.5 * HOUR)
    timeline.run_due()
    assert due() == AFTER_FIVE[missed]


@pytest.mark.parametrize(("missed", "again"), [("latest", [6]), ("catch_up", [1, 2, 3, 4, 5, 6])])
def test_an_outage_that_killed_a_run_is_not_taken_for_a_long_run(timeline, missed, again):
    hourly(missed=missed)
    timeline.jump(HOUR)
    timeline.sweep()
    start_and_die(timeline, timeline.messages[0])
    timeline.jump(5.5 * HOUR)
    timeline.advance(2 * MINUTE)
    assert due() == again


def test_a_long_outage_is_one_logged_drop(timeline, caplog):
    hourly(cron="* * * * * *")
    timeline.jump(365 * DAY)
    timeline.run_due()
    assert due(DAY) == [365]
    dropped = calls.get(state="dropped")
    assert dropped.reason == (
        "MISSED: every occurrence from 2027-01-04T12:00:01+00:00 to 2028-01-04T11:59:59+00:00."
    )
    assert f"Dropped note[{dropped.id}]: 'MISSED" in caplog.text


@pytest.mark.parametrize(
    ("terms", "overdue"),
    [
        ({"missed": "catch_up"}, None),
        ({"missed": "latest", "overlap": "queue"}, HOUR - SECOND / 10**6),
        ({"missed": "drop", "overlap": "queue"}, 30 * SECOND),
        ({"missed": "latest"}, HOUR - SECOND / 10**6),
        ({"missed": "drop"}, 30 * SECOND),
        ({"missed": "drop", "every": MINUTE}, 6 * SECOND),
        ({"missed": "drop", "overdue": None}, None),
        ({"missed": "catch_up", "overdue": MINUTE}, MINUTE),
    ],
)
def test_overdue_follows_the_policy_unless_it_is_given(timeline, terms, overdue):
    timeline.jump(hourly(**terms).next_at - timeline.now)
    timeline.sweep()
    assert calls.get().overdue == overdue


def test_overdue_bounds_how_far_back_it_catches_up(timeline):
    hourly(missed="catch_up", overdue=2 * HOUR)
    timeline.jump(5.5 * HOUR)
    timeline.run_due()
    assert history() == [(1, "dropped"), (4, "done"), (5, "done")]


@pytest.mark.parametrize("missed", AFTER_FIVE)
def test_under_skip_what_falls_due_during_a_run_is_recorded_as_skipped(timeline, missed, caplog):
    caplog.set_level(logging.INFO)
    actions["a"] = lasting(timeline, 2.5 * HOUR, only=[1])
    hourly(act.s("a"), missed=missed)
    timeline.advance(HOUR)
    timeline.advance(HOUR)
    assert history() == [(1, "done"), (2, "skipped"), (3, "skipped"), (4, "done")]
    assert caplog.text.count("Skipped act[") == 2
    assert calls.replay() == 0


def test_skips_that_no_sweep_saw_are_recorded_when_the_run_ends(timeline):
    actions["a"] = lambda _: timeline.jump(100.5 * HOUR)
    hourly(act.s("a"), missed="catch_up")
    timeline.advance(HOUR)
    assert history() == [(1, "done"), *((hour, "skipped") for hour in range(2, 22))]
    assert "to 2027-01-08T17:00:00" in calls.latest("occurs_at").reason
    assert Schedule.objects.get().next_at == START + 102 * HOUR


@pytest.mark.parametrize(
    ("missed", "queued"), [("drop", [3]), ("latest", [3]), ("catch_up", [2, 3])]
)
def test_under_queue_it_starts_afterwards_and_never_beside(timeline, missed, queued):
    actions["a"] = lasting(timeline, 2.5 * HOUR, only=[1])
    hourly(act.s("a"), missed=missed, overlap="queue")
    timeline.advance(HOUR)
    assert due() == [1, *queued]
    assert began() == [1, *[3.5] * len(queued)]


def test_a_replayed_occurrence_does_not_run_beside_another(timeline):
    def replay_the_first(task):
        assert calls.replay() == 1
        lasting(timeline, MINUTE)(task)

    actions["a"] = raises(ValueError())
    hourly(act.s("a"), attempts=1)
    timeline.advance(HOUR)
    actions["a"] = lambda task: len(runs) == 2 and replay_the_first(task)
    timeline.advance(1.5 * HOUR)
    assert due() == [1, 2, 1]
    assert began(MINUTE) == [60, 120, 121]


def test_a_task_slower_than_its_schedule_still_catches_up(timeline):
    actions["a"] = lambda _: timeline.jump(1.25 * HOUR)
    hourly(act.s("a"), missed="catch_up")
    timeline.jump(3.5 * HOUR)
    timeline.run_due()
    assert due() == [1, 2, 3]
    assert history()[3:] == [(hour, "skipped") for hour in (4, 5, 6, 7)]


def test_time_in_the_queue_while_catching_up_skips_nothing(timeline):
    hourly(missed="catch_up", every=MINUTE)
    timeline.jump(10.5 * MINUTE)
    while len(runs) < 15:
        timeline.sweep()
        timeline.jump(21 * SECOND)
        for message in timeline.messages.copy():
            timeline.deliver(message)
    assert due(MINUTE) == list(range(1, 16))


@pytest.mark.parametrize(("missed", "after"), [("drop", []), ("latest", [5])])
def test_a_retry_from_before_an_outage_is_given_up(timeline, missed, after):
    hourly(fail.s("a"), missed=missed, backoff=MINUTE)
    timeline.advance(HOUR)
    timeline.jump(4.5 * HOUR)
    timeline.run_due()
    assert due() == [1, *after]


def test_the_next_comes_after_one_that_failed(timeline):
    hourly(fail.s("a"), attempts=2)
    timeline.advance(2.5 * HOUR)
    assert history() == [(1, "failed"), (2, "failed")]
    assert due() == [1, 1, 2, 2]


def test_the_next_comes_after_one_that_was_dropped(timeline):
    hourly(overdue=SECOND)
    timeline.advance(HOUR - SECOND)
    timeline.jump(MINUTE)
    timeline.advance(HOUR)
    assert history() == [(1, "dropped"), (2, "done")]


def test_the_next_comes_after_one_that_was_cancelled(timeline):
    hourly()
    timeline.advance(HOUR - SECOND)
    assert cancel(calls.get().id)
    timeline.advance(2 * HOUR - MINUTE)
    assert history() == [(1, "cancelled"), (2, "done")]


def test_the_next_comes_after_one_that_was_put_off(timeline):
    hourly()
    timeline.advance(HOUR - SECOND)
    assert reschedule(calls.get().id, after=7 * DAY)
    timeline.advance(2 * HOUR - MINUTE)
    assert history() == [(1, "failed"), (2, "done")]
    assert calls.get(state="failed").reason.startswith("SUPERSEDED")


def test_the_next_takes_the_place_of_a_retry_and_is_on_time(timeline, caplog):
    hourly(fail.s("a"), backoff=2 * HOUR)
    timeline.advance(2 * HOUR)
    assert began() == [1, 2]
    assert {*calls.values_list("state", "reason")} == {("failed", "ValueError: bad a")}
    assert "Retrying" not in caplog.text


def test_under_catch_up_the_next_waits_for_the_retries(timeline):
    actions["a"] = raises(ValueError())
    hourly(act.s("a"), missed="catch_up", backoff=1.1 * HOUR)
    timeline.advance(HOUR)
    actions["a"] = lambda _: None
    timeline.advance(2 * HOUR)
    assert due() == [1, 1, 2, 3]


def test_an_occurrence_is_made_once_however_often_it_is_swept_and_delivered(timeline):
    hourly()
    timeline.jump(HOUR)
    for _ in range(3):
        timeline.sweep()
    (message,) = timeline.messages
    for _ in range(3):
        timeline.deliver(message)
        timeline.sweep()
    assert history() == [(1, "done")]
    assert labels() == ["a"]


def test_occurrences_of_a_batched_target_share_a_run(timeline):
    actions["b"] = lambda call: call.refuse("ENOUGH")
    for label in "abc":
        hourly(batch.s(label), key=label)
    timeline.advance(2 * HOUR)
    assert [run.size for run in runs] == [3, 3, 3, 2, 2]
    assert due() == [1, 1, 1, 2, 2]


def test_eager_mode_catches_up_on_any_number(timeline, celery_conf):
    hourly(note.s("a"), missed="catch_up")
    timeline.jump(120 * HOUR)
    celery_conf(task_always_eager=True)
    with runtime.override(None):
        sweep()
    assert due() == list(range(1, 121))


def test_an_occurrence_that_the_broker_did_not_take_goes_out_with_the_next_sweep(timeline):
    hourly()
    timeline.jump(HOUR)
    down = patch("cadence_app.brokers.memory.send_each", side_effect=BrokerDown("refused"))
    with down, pytest.raises(SweepFailed):
        timeline.sweep()
    assert history() == [(1, "pending")]
    timeline.run_due()
    assert history() == [(1, "done")]
