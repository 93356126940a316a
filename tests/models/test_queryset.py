import pytest

from cadence_app import Refused
from cadence_app.models import DelayedCall
from tests.sample.tasks import act, actions, fail, labels, note, runs
from tests.support import DAY, HOUR, MINUTE, NOW, SECOND, arm, raises, row, state, states

calls = DelayedCall.objects


def test_a_prefix_cancels_only_what_it_begins(timeline):
    spared = ["user:70:a", "USER:7:a", "user:7", "user_7:a"]
    for key in ["user:7:a", "user:7:b", *spared]:
        arm(note.s(key), key=key)
    assert calls.filter(key__startswith="user:7:").cancel() == 2
    timeline.advance(HOUR)
    assert labels() == spared


@pytest.mark.parametrize("prefix", ["%", "_", "*", "?", "[a-z]", "\\"])
def test_a_prefix_has_no_wildcards(timeline, prefix):
    arm(note.s("plain"), key="abc")
    arm(note.s("odd"), key=f"{prefix}bc")
    assert calls.filter(key__startswith=prefix).cancel() == 1
    timeline.advance(HOUR)
    assert labels() == ["plain"]


def test_cancel_counts_waiting_calls_and_stops_the_retries_of_running_ones(timeline):
    counts = []

    def cancel_all_and_fail(_):
        counts.append(calls.cancel())
        raise ValueError

    actions["running"] = cancel_all_and_fail
    arm(note.s("done"), NOW)
    arm(act.s("running"), SECOND)
    arm(note.s("sent"), 2 * SECOND)
    arm(note.s("pending"))
    timeline.advance(DAY)
    assert (counts, states()) == ([2], {"done": 1, "failed": 1, "cancelled": 2})


def test_run_now_resets_overdue_and_needs_no_tick(committing):
    arm(note.s("late"), MINUTE, overdue=SECOND)
    arm(note.s("early"), DAY, overdue=SECOND)
    committing.jump(HOUR)

    assert calls.run_now() == 2
    while committing.messages:
        committing.deliver(committing.messages[0])
    assert (labels(), calls.run_now()) == (["late", "early"], 0)


def test_replay_runs_failed_dropped_and_refused_calls_afresh(timeline):
    actions["refused"] = raises(Refused("NO"))
    arm(act.s("refused"), NOW)
    arm(note.s("dropped"), -HOUR, overdue=MINUTE)
    failed = arm(fail.s("failed"), NOW, attempts=2)
    arm(note.s("done"), NOW)
    arm(note.s("expired"), HOUR, expires=timeline.now + MINUTE)
    calls.filter(pk=arm(note.s("cancelled")).pk).cancel()
    timeline.advance(DAY)
    runs.clear()

    assert calls.replay() == 3
    timeline.advance(DAY)
    assert labels() == ["refused", "dropped", "failed", "failed"]
    assert (state(failed), row(failed).attempt) == ("failed", 2)


def test_replay_keeps_to_one_waiting_call_per_key(timeline):
    for label, key in [("older", "twice"), ("newer", "twice"), ("superseded", "taken")]:
        arm(fail.s(label), NOW, key=key, attempts=1)
        timeline.advance(MINUTE)
    arm(note.s("waiting"), key="taken")
    runs.clear()

    assert calls.replay() == 1
    timeline.advance(HOUR)
    assert labels() == ["newer", "waiting"]


def test_times_can_be_filtered_and_ordered_as_datetimes(timeline):
    soon, late = arm(note.s("a"), MINUTE), arm(note.s("b"), DAY, overdue=HOUR)
    assert list(calls.filter(due_at__lt=timeline.now + HOUR)) == [soon]
    assert list(calls.filter(due_at__range=(timeline.now + HOUR, late.due_at))) == [late]
    assert list(calls.filter(overdue__gte=MINUTE)) == [late]
    assert list(calls.order_by("-due_at")) == [late, soon]
