from datetime import timedelta

import pytest

from cadence_app import Delay, cancel, delay_many
from cadence_app.core.current import running_task
from cadence_app.models import DelayedCall
from tests.sample.tasks import act, actions, echo, fail, labels, note, runs
from tests.support import DAY, HOUR, MINUTE, NOW, SECOND, arm, row, state, states


def test_the_last_arming_wins_and_the_id_stays(timeline):
    first = arm(note.s("first"), HOUR, key="k")
    second = arm(echo.s("second"), MINUTE, key="k", overdue=SECOND)

    assert (first.created, second.created, second.id) == (True, False, first.id)
    for field in DelayedCall._meta.concrete_fields:
        assert getattr(second, field.attname) == getattr(row(first), field.attname), field.name
    timeline.advance(DAY)
    assert [(run.args, run.at) for run in runs] == [(("second",), second.due_at)]


def test_keep_returns_the_waiting_call_unchanged(timeline):
    first = arm(note.s("first"), HOUR, key="k")
    kept = arm(note.s("second"), MINUTE, key="k", on_conflict="keep")

    assert (kept.created, kept.id, kept.due_at) == (False, first.id, first.due_at)
    assert kept.args == ("first",)
    timeline.advance(DAY)
    assert labels() == ["first"]


def test_keys_are_compared_exactly(timeline):
    keys = ["key", "KEY", "key ", "kéy", "ke\u0301y", "key\n"]
    assert all(arm(note.s(key), key=key).created for key in keys)
    assert cancel(key="key")
    timeline.advance(HOUR)
    assert labels() == keys[1:]


def test_a_key_is_free_again_once_its_call_has_ended(timeline):
    first = arm(note.s("first"), NOW, key="k")
    timeline.run_due()
    second = arm(note.s("second"), key="k")
    cancel(key="k")
    third = arm(note.s("third"), key="k", on_conflict="keep")
    assert len({first.id, second.id, third.id}) == 3


def test_a_sent_call_that_is_replaced_runs_only_as_its_new_version(committing):
    arm(note.s("old"), 2 * SECOND, key="k")
    new = arm(note.s("new"), 5 * SECOND, key="k")
    old_message, _ = committing.messages

    committing.jump(seconds=5)
    committing.deliver(old_message)
    assert runs == []
    committing.advance(HOUR)
    assert [(run.label, run.at) for run in runs] == [("new", new.due_at)]


def test_max_wait_bounds_a_debounce(committing):
    began = committing.now
    for number in range(16):
        arm(note.s(number), SECOND, key="k", max_wait=3 * SECOND)
        committing.advance(timedelta(milliseconds=200))
    assert [(run.label, run.at - began) for run in runs] == [(14, 3 * SECOND)]


def test_max_wait_holds_when_the_key_is_replaced_faster_than_its_queue_moves(committing):
    arm(note.s("old"), SECOND, key="k", max_wait=3 * SECOND)
    committing.jump(seconds=4)
    arm(note.s("latest"), SECOND, key="k", max_wait=3 * SECOND)
    stale, current = committing.messages

    committing.deliver(stale)
    assert labels() == ["latest"]
    committing.deliver(current)
    assert (labels(), states()) == (["latest"], {"done": 1})


def test_a_stale_message_does_not_stand_in_for_another_task(committing):
    arm(note.s("old"), NOW, key="k", max_wait=SECOND)
    arm(echo.s(), NOW, key="k", max_wait=SECOND)
    committing.deliver(committing.messages[0])
    assert runs == []


@pytest.mark.parametrize("on_conflict", ["replace", "keep"])
@pytest.mark.parametrize("outcome", ["done", "failed"])
def test_a_key_armed_during_its_run_starts_afterwards_and_ends_retries(
    committing, on_conflict, outcome
):
    armed = []

    def arm_again(_):
        with running_task.set(None):  # Another process arms it.
            armed.append(arm(note.s("new"), NOW, key="k", on_conflict=on_conflict))
        committing.deliver(committing.messages[-1])
        armed.append(labels())
        if outcome == "failed":
            raise ValueError

    actions["old"] = arm_again
    old = arm(act.s("old"), NOW, key="k")
    committing.advance(DAY)

    new, ran_meanwhile = armed
    assert (new.created, ran_meanwhile) == (True, ["old"])
    assert [(run.label, run.at) for run in runs] == [("old", old.due_at), ("new", old.due_at)]
    assert (state(old), state(new)) == (outcome, "done")


@pytest.mark.parametrize("on_conflict", ["replace", "keep"])
def test_a_newer_call_supersedes_a_retry(timeline, on_conflict):
    arm(fail.s("old"), NOW, key="k")
    timeline.run_due()
    new = arm(note.s("new"), HOUR, key="k", on_conflict=on_conflict)
    timeline.advance(DAY)

    assert labels() == ["old", "new"]
    assert (runs[1].at, runs[1].call.attempt) == (new.due_at, 1)


@pytest.mark.parametrize("in_bulk", [False, True])
def test_keep_does_not_keep_a_call_that_can_only_be_dropped(timeline, in_bulk):
    arm(note.s("old"), NOW, key="k", overdue=MINUTE)
    timeline.jump(HOUR)
    if in_bulk:
        delay_many([Delay(note.s("new"), after=HOUR, overdue=None, key="k", on_conflict="keep")])
    else:
        arm(note.s("new"), key="k", on_conflict="keep")
    timeline.advance(HOUR)
    assert labels() == ["new"]


def test_a_stale_message_does_not_stand_in_for_a_retry(committing):
    actions["a"] = lambda task: task.retry(countdown=0, max_retries=1)
    for _ in range(3):
        arm(act.s("a"), NOW, key="k", max_wait=SECOND)
    committing.run_due()
    assert ([run.retries for run in runs], states()) == ([0, 1], {"failed": 1})
