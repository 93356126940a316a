"""One log line and one signal for each outcome."""

import json
import threading
from contextvars import copy_context
from functools import partial

import pytest
from celery import signature

from cadence_app import Delay, Refused, cancel, delay_many, signals, unschedule
from cadence_app.core import events
from cadence_app.models import DelayedCall
from cadence_app.storage import cancels
from tests.sample.models import Document
from tests.sample.tasks import act, actions, again, batch, fail, labels, note
from tests.schedules.support import hourly
from tests.support import (
    DAY,
    HOUR,
    MINUTE,
    NOW,
    SECOND,
    arm,
    atomic,
    raises,
    rolled_back,
    start_and_die,
    states,
)

calls = DelayedCall.objects


def kinds(heard):
    return [outcome.kind for outcome in heard]


def test_a_success_says_how_late_it_was_and_how_long_it_took(timeline, heard, caplog):
    actions["a"] = lambda _: timeline.jump(2 * SECOND)
    call = arm(act.s("a"))
    timeline.jump(HOUR + SECOND)
    timeline.run_due()
    about = {"id": call.id, "task": "act", "using": "default", "due_at": call.due_at, "attempt": 1}
    assert heard == [signals.Outcome(kind="done", lateness=SECOND, duration=2 * SECOND, **about)]
    assert f"Done act[{call.id}]: attempt 1 took 2.000 s" in caplog.messages
    fields = json.loads(json.dumps(caplog.records[0].cadence))
    assert (fields["lateness"], fields["duration"], fields["attempt"]) == (1, 2, 1)


def test_each_failed_attempt_is_an_outcome(timeline, heard):
    arm(fail.s("a"), attempts=3)
    timeline.advance(DAY)
    assert [(each.kind, each.attempt) for each in heard] == [
        ("retrying", 1),
        ("retrying", 2),
        ("failed", 3),
    ]
    assert (heard[0].retry_at, heard[0].reason) == (heard[1].due_at, "ValueError: bad a")


def test_each_call_of_a_batch_has_its_own(timeline, heard):
    actions.update(b=lambda call: call.refuse("NO"), c=lambda call: call.fail(ValueError()))
    made = {arm(batch.s(label), attempts=1).id: label for label in "abc"}
    timeline.advance(HOUR)
    assert {made[each.id]: each.kind for each in heard} == {
        "a": "done",
        "b": "refused",
        "c": "failed",
    }


def test_a_remote_call_goes_by_its_own_name(timeline, heard):
    arm(signature("billing.charge", queue="billing"), remote=True)
    timeline.advance(HOUR)
    assert [(each.kind, each.task) for each in heard] == [("done", "billing.charge")]


def test_drops_by_the_sweep_and_by_the_guard(timeline, heard):
    arm(note.s("queued"), NOW, overdue=SECOND)
    timeline.sweep()
    arm(note.s("unsent"), NOW, overdue=SECOND)
    timeline.jump(5 * SECOND)
    timeline.run_due()
    assert [(each.kind, each.lateness) for each in heard] == [("dropped", 5 * SECOND)] * 2


def test_a_lost_worker_and_a_loop(committing, heard):
    arm(note.s("a"), NOW)
    start_and_die(committing, committing.messages[0])
    arm(again.s("b"))
    committing.advance(3 * DAY)
    assert kinds(heard) == ["retrying", "done", "done", "refused", "done"]


@pytest.mark.parametrize(("sweeping", "kind"), [(True, "failed"), (False, "done")])
def test_a_long_run_is_done_only_if_it_was_not_taken_back(timeline, heard, sweeping, kind):
    actions["a"] = lambda _: (timeline.advance if sweeping else timeline.jump)(2 * MINUTE)
    arm(act.s("a"), NOW, attempts=1)
    timeline.run_due()
    assert (kinds(heard), states()) == ([kind], {kind: 1})


def test_a_schedule_s_skips_and_misses(timeline, heard):
    actions["a"] = lambda _: timeline.jump(HOUR + MINUTE)
    hourly(act.s("a"))
    timeline.jump(2 * HOUR)
    timeline.run_due()
    assert kinds(heard) == ["dropped", "done", "skipped"]


CANCELS = {
    "id": lambda document: cancel(calls.waiting().get().id),
    "name": lambda document: document.delays.cancel("n"),
    "queryset": lambda document: calls.cancel(),
    "owner": lambda document: Document.objects.filter(pk=document.pk).delete(),
}


@pytest.mark.parametrize("how", CANCELS)
def test_a_cancel_is_told_once_and_only_if_it_commits(committing, heard, how):
    cancel(earlier := arm(note.s("earlier")).id)
    document = Document.objects.create()
    call = document.delays.arm(note.s("a"), name="n", after=HOUR, overdue=None)
    with rolled_back():
        CANCELS[how](document)
    with atomic():
        CANCELS[how](document)
        assert len(heard) == 1
    assert cancel(call.id)
    assert [(each.kind, each.id) for each in heard] == [
        ("cancelled", earlier),
        ("cancelled", call.id),
    ]


def test_a_cancel_is_told_inside_a_test_s_own_transaction(timeline, heard):
    cancel(arm(note.s("a")).id)
    assert kinds(heard) == ["cancelled"]


def test_any_number_of_cancels_are_told(committing, heard, monkeypatch):
    monkeypatch.setattr(cancels, "PAGE", 10)
    delay_many(Delay(note.s(n), after=HOUR, overdue=None) for n in range(25))
    hourly(every=SECOND)
    assert unschedule("k")
    assert calls.cancel() == 25
    assert len({each.id for each in heard}) == len(heard) == 26


def test_arguments_and_keys_stay_out_and_a_reason_stays_one_line(timeline, heard, caplog):
    actions["secret"] = raises(Refused("one\nERROR two"))
    arm(act.s("secret"), key="secret")
    cancel(arm(note.s("secret")).id)
    arm(note.s("secret"))
    timeline.advance(HOUR)
    assert len(heard) == 3
    assert "secret" not in f"{heard} {[vars(each) for each in caplog.records]}"
    assert all("\n" not in message for message in caplog.messages)


def broken(**_):
    raise RuntimeError("receiver")


@pytest.mark.parametrize("receiver", [broken, partial(broken)], ids=["named", "nameless"])
def test_a_failing_receiver_harms_nothing(committing, caplog, receiver):
    for signal in signals.ALL:
        signal.connect(receiver)
    try:
        arm(note.s("done"))
        arm(fail.s("fails"), attempts=2)
        arm(note.s("dropped"), -HOUR, overdue=SECOND)
        assert cancel(arm(note.s("cancelled")).id)
        committing.advance(DAY)
    finally:
        for signal in signals.ALL:
            signal.disconnect(receiver)
    assert labels() == ["done", "fails", "fails"]
    assert states() == {"done": 1, "failed": 1, "dropped": 1, "cancelled": 1}
    assert caplog.text.count("RuntimeError: receiver") == 5


def test_a_slow_receiver_does_not_hold_up_the_thread_that_renews_leases(timeline):
    may_end, ended = threading.Event(), threading.Event()

    def slow(**_):
        if may_end.wait(30):
            ended.set()

    def as_the_keeper():
        events.send_in_background.set(True)
        timeline.sweep()

    signals.call_dropped.connect(slow)
    arm(note.s("a"), -HOUR, overdue=SECOND)
    copy_context().run(as_the_keeper)
    may_end.set()
    assert ended.wait(30)
    signals.call_dropped.disconnect(slow)
