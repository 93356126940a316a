import logging
from contextlib import ExitStack
from unittest import mock

import pytest
from django.db import OperationalError, connection

from cadence_app import cancel, delay
from cadence_app.celeryapp import call_header
from cadence_app.core import clock
from cadence_app.worker.background import background
from cadence_app.worker.success_buffer import successes
from tests.sample.tasks import act, actions, fail, labels, note, runs
from tests.support import DAY, HOUR, MINUTE, NOW, SECOND, arm, open_transaction, row, state


def sent(timeline):
    timeline.sweep()
    return timeline.messages[-1]


def test_a_message_delivered_many_times_starts_once(timeline):
    arm(fail.s("a"), NOW)
    message = sent(timeline)
    for _ in range(3):
        timeline.deliver(message)
        timeline.jump(MINUTE)
    assert labels() == ["a"]


def test_time_in_the_queue_counts_and_the_drop_is_logged(timeline, caplog):
    call = arm(note.s("a"), NOW, overdue=2 * SECOND)
    message = sent(timeline)
    timeline.jump(seconds=10)
    timeline.deliver(message)

    assert (runs, state(call)) == ([], "dropped")
    [record] = caplog.records
    assert record.levelno == logging.WARNING
    assert f"note[{call.id}]: 10.000 s late" in record.message


@pytest.mark.parametrize(
    ("overdue", "microseconds", "outcome"),
    [
        (NOW, 0, "done"),
        (NOW, 1_000_000, "done"),
        (NOW, 1_000_001, "dropped"),
        (2 * SECOND, 2_000_000, "done"),
        (2 * SECOND, 2_000_001, "dropped"),
        (None, 10**14, "done"),
    ],
)
@pytest.mark.parametrize("delayed_in", ["the queue", "the database"])
def test_overdue_is_exact(timeline, overdue, microseconds, outcome, delayed_in):
    call = arm(note.s("a"), NOW, overdue=overdue)
    if delayed_in == "the queue":
        timeline.sweep()
    timeline.jump(microseconds=microseconds)
    timeline.run_due()
    assert state(call) == outcome


def test_a_time_long_past_is_dropped_without_a_worker(committing, caplog):
    call = delay(note.s("a"), at=committing.now - 22 * HOUR, overdue=10 * MINUTE)
    assert (state(call), committing.messages) == ("dropped", [])
    assert "79200.000 s late" in caplog.text


def test_a_slow_start_does_not_let_a_call_past_its_overdue(timeline, monkeypatch):
    call, start = arm(note.s("a"), NOW, overdue=SECOND), successes.start

    def slow_start(*args, **kwargs):
        rows = start(*args, **kwargs)
        timeline.jump(seconds=2)
        return rows

    monkeypatch.setattr(successes, "start", slow_start)
    timeline.run_due()
    assert (runs, state(call), row(call).attempt) == ([], "dropped", 0)


def test_overdue_bounds_the_first_start_and_expires_bounds_all(timeline):
    lenient = arm(fail.s("overdue"), NOW, overdue=SECOND, attempts=3)
    strict = arm(fail.s("expires"), NOW, expires=timeline.now + 20 * SECOND)
    timeline.advance(DAY)
    assert (labels().count("overdue"), state(lenient)) == (3, "failed")
    assert (labels().count("expires"), state(strict)) == (2, "dropped")


def test_a_message_that_arrives_early_is_sent_again(timeline):
    call = arm(note.s("a"), 8 * SECOND)
    timeline.deliver(sent(timeline))
    assert runs == []

    timeline.advance(MINUTE)
    assert [(run.at, run.call.attempt) for run in runs] == [(call.due_at, 1)]


def test_a_database_error_starts_nothing_and_uses_no_attempt(timeline, monkeypatch):
    def down(*args, **kwargs):
        raise OperationalError("the database is restarting")

    arm(note.s("a"), NOW, attempts=1)
    with monkeypatch.context() as outage:
        outage.setattr(successes, "start", down)
        timeline.deliver(sent(timeline))
    assert runs == []

    timeline.run_due()
    assert [run.call.attempt for run in runs] == [1]


def test_a_header_from_a_later_release_is_left_and_the_call_is_not_lost(timeline):
    arm(note.s("a"), NOW)
    message = sent(timeline)
    message.headers[call_header.NAME] = '[2,"default"]'
    timeline.deliver(message)
    assert runs == []

    timeline.advance(seconds=90)
    assert labels() == ["a"]


if connection.vendor != "sqlite":  # There a transaction that writes holds the whole database.

    @pytest.mark.parametrize(("overdue", "outcome"), [(None, "done"), (MINUTE, "dropped")])
    def test_an_open_cancel_holds_no_worker_and_its_rollback_frees_the_call(
        committing, overdue, outcome
    ):
        call = arm(note.s("a"), NOW, overdue=overdue)
        with open_transaction(lambda: cancel(call.id), commit=False):
            arm(note.s("other"), NOW)
            committing.advance(seconds=100)
            assert labels() == ["other"]
        committing.advance(MINUTE)
        assert state(call) == outcome

    def test_a_kept_call_does_not_start_until_the_caller_commits(committing):
        arm(note.s("a"), NOW, key="k")
        with open_transaction(lambda: arm(note.s("b"), key="k", on_conflict="keep"), commit=True):
            committing.run_due()
            assert runs == []
        committing.advance(MINUTE)
        assert labels() == ["a"]

    def test_a_key_armed_again_in_a_transaction_that_outlasts_its_run_starts_at_once(committing):
        def cancel_and_arm():
            cancel(key="k")
            arm(note.s("new"), NOW, key="k")

        with ExitStack() as caller:
            transaction = open_transaction(cancel_and_arm, commit=True)
            actions["old"] = lambda _: caller.enter_context(transaction)
            arm(act.s("old"), NOW, key="k")
            committing.run_due()
        with mock.patch.object(background, "flush"), mock.patch.object(successes, "flush"):
            committing.deliver(committing.messages[0])
        background.flush()
        committing.run_due()
        assert labels() == ["old", "new"]

    def test_a_locked_row_does_not_make_a_capped_sweep_book_itself_at_once(committing, settings):
        settings.CADENCE = {"MAX_AHEAD": 1}
        due = arm(note.s("due"), MINUTE)
        for _ in range(3):
            arm(note.s("ahead"), MINUTE + 8 * SECOND)
        committing.jump(MINUTE)
        with open_transaction(lambda: cancel(due.id), commit=True):
            committing.sweep()
        assert all(message.eta > clock.now() for message in committing.messages)
