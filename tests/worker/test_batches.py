from datetime import timedelta

import pytest
from celery.exceptions import Reject

from cadence_app import Refused, cancel, reschedule
from cadence_app.models import DelayedCall
from tests.sample.tasks import actions, batch, labels, runs
from tests.support import DAY, HOUR, MINUTE, NOW, SECOND, arm, raises, row, start_and_die, state


def arm_all(names, after=NOW, **options):
    return {name: arm(batch.s(name), after, **options) for name in names}


def outcomes(calls):
    return {name: state(call) for name, call in calls.items()}


def test_due_calls_come_in_batches_of_at_most_the_declared_size(timeline):
    calls = arm_all("abcdefg", HOUR)
    timeline.advance(HOUR)

    assert [(run.label, run.size) for run in runs] == list(zip(calls, [3] * 6 + [1], strict=True))
    assert [run.call.id for run in runs] == [call.id for call in calls.values()]
    assert set(outcomes(calls).values()) == {"done"}


def test_a_lone_call_does_not_wait_and_none_is_early(timeline):
    first = arm(batch.s("first", flag=True), SECOND)
    later = arm(batch.s("later"), SECOND + timedelta(milliseconds=50))
    timeline.advance(MINUTE)
    assert [(run.at, run.size) for run in runs] == [(first.due_at, 1), (later.due_at, 1)]
    assert runs[0].kwargs == {"flag": True}


def test_cancel_reschedule_and_overdue_are_exact_within_a_queued_batch(timeline):
    calls = arm_all(["good", "cancelled"]) | arm_all(["late"], overdue=SECOND)
    calls |= arm_all(["moved", "also good"])
    timeline.sweep()
    assert len(timeline.messages) == 2

    cancel(calls["cancelled"].id)
    reschedule(calls["moved"].id, after=HOUR)
    timeline.jump(seconds=2)
    timeline.run_due()
    assert labels() == ["good", "also good"]
    assert list(outcomes(calls).values()) == ["done", "cancelled", "dropped", "pending", "done"]


def test_fail_and_refuse_touch_one_call(timeline):
    actions["bad"] = lambda call: call.fail(ValueError("mine"))
    actions["refused"] = lambda call: call.refuse("NOT_PENDING")
    calls = arm_all(["good", "bad", "refused"], attempts=2)
    timeline.advance(DAY)

    assert labels() == ["good", "bad", "refused", "bad"]
    assert [(row(call).state, row(call).reason) for call in calls.values()] == [
        ("done", None),
        ("failed", "ValueError: mine"),
        ("refused", "NOT_PENDING"),
    ]


@pytest.mark.parametrize(("error", "outcome"), [(ValueError(), "failed"), (Refused(), "refused")])
def test_a_call_that_makes_its_batch_raise_is_then_the_only_one_to_fail(timeline, error, outcome):
    actions["bad"] = raises(error)
    calls = arm_all(["a", "bad", "b"], attempts=2)
    timeline.advance(DAY)

    assert outcomes(calls) == {"a": "done", "bad": outcome, "b": "done"}
    assert [run.size for run in runs] == [3, 3, 3, 1, 1, 1]


def test_a_batch_whose_worker_dies_runs_again_call_by_call(timeline):
    calls = arm_all("ab", attempts=2)
    timeline.sweep()
    assert len(start_and_die(timeline, timeline.messages[0])) == 2

    timeline.advance(seconds=90)
    assert outcomes(calls) == {"a": "done", "b": "done"}


@pytest.mark.parametrize("attempts", [1, 2, 3])
@pytest.mark.parametrize("error", [ValueError(), Refused(), Reject(requeue=False)])
def test_no_call_of_a_batch_that_raises_starts_more_often_than_its_attempts(
    timeline, attempts, error
):
    actions["a"] = actions["b"] = raises(error)
    calls = arm_all("ab", attempts=attempts)
    timeline.advance(DAY)
    starts = attempts if type(error) is ValueError else min(attempts, 2)
    assert sorted(labels()) == ["a"] * starts + ["b"] * starts
    assert set(outcomes(calls).values()) == {"refused" if type(error) is Refused else "failed"}


def test_a_batch_whose_worker_dies_on_its_only_attempt_is_not_repeated(timeline):
    calls = arm_all("ab", attempts=1)
    timeline.sweep()
    start_and_die(timeline, timeline.messages[0])
    timeline.advance(HOUR)
    assert (labels(), outcomes(calls)) == ([], {"a": "failed", "b": "failed"})


def test_a_batch_can_retry_itself(timeline):
    actions["a"] = lambda call: call.attempt == 1 and batch.retry(countdown=300)
    calls = arm_all("ab")
    timeline.advance(DAY)
    assert [run.at - calls["a"].due_at for run in runs] == [NOW, NOW, 5 * MINUTE, 5 * MINUTE]
    assert outcomes(calls) == {"a": "done", "b": "done"}


def test_a_call_that_cannot_be_decoded_fails_alone(timeline):
    calls = arm_all("abc")
    DelayedCall.objects.filter(pk=calls["b"].pk).update(payload="{not json")
    timeline.run_due()
    assert outcomes(calls) == {"a": "done", "b": "failed", "c": "done"}


def test_calls_survive_a_deploy_that_adds_or_removes_batching(timeline, monkeypatch):
    with monkeypatch.context() as old_release:
        old_release.setattr(type(batch._get_current_object()), "batch_size", None)
        arm(batch.s("sent singly"), NOW)
        timeline.sweep()
    timeline.run_due()
    assert labels() == ["sent singly"]

    arm_all("ab")
    timeline.sweep()
    with monkeypatch.context() as old_release:
        old_release.setattr(type(batch._get_current_object()), "batch_size", None)
        timeline.deliver(timeline.messages[0])
    timeline.advance(MINUTE)
    assert labels() == ["sent singly", "a", "b"]


def test_a_batch_stores_no_result(timeline):
    arm_all("ab")
    timeline.sweep()
    assert timeline.messages[0].headers["ignore_result"] is True
