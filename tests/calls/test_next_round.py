"""A target that arms its next round under its own key keeps its retries, and the round too."""

import pytest

from cadence_app import cancel, current_call, reschedule
from cadence_app.core.current import running_task
from cadence_app.models import DelayedCall
from tests.sample.tasks import act, actions, batch, labels, note, runs
from tests.support import DAY, HOUR, MINUTE, NOW, SECOND, arm, raises, row, start_and_die, state


def arms_then_raises(times, after=DAY, target=note, **options):
    """Return an action that arms the next round, and raises on its first so many attempts."""

    def action(_):
        arm(target.s("next"), after, key="k", unchained=True, **options)
        if runs[-1].call.attempt <= times:
            raise ValueError

    return action


def waiting():
    return [call.args[0] for call in DelayedCall.objects.waiting().order_by("due_at")]


@pytest.mark.parametrize("on_conflict", ["replace", "keep"])
@pytest.mark.parametrize("target", [act, batch])
def test_it_is_retried_and_the_next_round_stays(timeline, target, on_conflict):
    actions["first"] = arms_then_raises(2, on_conflict=on_conflict)
    first = arm(target.s("first"), NOW, key="k")
    timeline.run_due()
    assert waiting() == ["first", "next"]

    timeline.advance(2 * DAY)
    assert (labels(), state(first), waiting()) == (["first"] * 3 + ["next"], "done", [])


def test_so_it_is_after_retry(timeline):
    def action(task):
        arm(note.s("next"), DAY, key="k")
        if not task.request.retries:
            raise task.retry(countdown=60)

    actions["first"] = action
    arm(act.s("first"), NOW, key="k")
    timeline.advance(2 * DAY)
    assert labels() == ["first", "first", "next"]


def test_a_cancel_by_key_stops_the_retry_and_the_next_round(timeline):
    actions["first"] = arms_then_raises(5)
    arm(act.s("first"), NOW, key="k")
    timeline.run_due()
    assert cancel(key="k")
    timeline.advance(2 * DAY)
    assert labels() == ["first"]


def test_a_queryset_counts_both(timeline):
    actions["first"] = arms_then_raises(5)
    arm(act.s("first"), NOW, key="k")
    timeline.run_due()
    assert DelayedCall.objects.reschedule(after=HOUR) == 2
    assert DelayedCall.objects.cancel() == 2


def test_the_key_moves_or_replaces_only_the_next_round(timeline):
    actions["first"] = arms_then_raises(5)
    first = arm(act.s("first"), NOW, key="k", backoff=HOUR)
    timeline.run_due()
    retry_at = row(first).due_at

    assert reschedule(key="k", after=3 * DAY)
    assert arm(note.s("other"), 4 * DAY, key="k").id != first.id
    assert (waiting(), row(first).due_at) == (["first", "other"], retry_at)


def test_the_retry_never_runs_beside_the_next_round(timeline):
    actions["first"] = arms_then_raises(1, after=SECOND)
    arm(act.s("first"), NOW, key="k", backoff=10 * SECOND)
    timeline.run_due()
    timeline.jump(SECOND)
    timeline.sweep()
    [next_round] = [each for each in timeline.messages if each.task == "note"]
    assert start_and_die(timeline, next_round)

    timeline.advance(30 * SECOND)
    assert labels() == ["first"]
    timeline.advance(2 * MINUTE)
    assert labels().count("first") == 2


def test_several_rounds_can_wait_for_their_retries_at_once(timeline):
    def action(_):
        if current_call().attempt == 1:
            arm(act.s("next"), MINUTE, key="k", unchained=True, backoff=HOUR)
            raise ValueError

    actions["next"] = action
    arm(act.s("next"), NOW, key="k", backoff=HOUR)
    timeline.advance(3 * MINUTE)
    assert [call.attempt for call in DelayedCall.objects.waiting().order_by("id")] == [1] * 4 + [0]


def test_a_round_that_failed_can_be_replayed(timeline):
    actions["first"] = arms_then_raises(1)
    first = arm(act.s("first"), NOW, key="k", attempts=1)
    timeline.run_due()
    actions["first"] = arms_then_raises(0)

    assert DelayedCall.objects.filter(pk=first.pk).replay() == 1
    timeline.run_due()
    assert (state(first), waiting()) == ("done", ["next"])


def test_a_call_from_elsewhere_still_takes_the_place_of_the_retry(timeline):
    def action(_):
        with running_task.set(None):
            arm(note.s("newer"), HOUR, key="k")
        raises(ValueError())(_)

    actions["first"] = action
    first = arm(act.s("first"), NOW, key="k")
    timeline.run_due()
    assert DelayedCall.objects.filter(pk=first.pk).replay() == 0
    timeline.advance(DAY)
    assert (labels(), state(first)) == (["first", "newer"], "failed")


def test_a_replayed_round_is_not_batched_with_the_next(timeline):
    actions["first"] = arms_then_raises(1, target=batch)
    first = arm(batch.s("first"), NOW, key="k", attempts=1)
    timeline.run_due()
    actions.clear()
    assert reschedule(key="k", after=NOW)
    assert DelayedCall.objects.filter(pk=first.pk).replay() == 1
    timeline.advance(MINUTE)
    assert sorted((run.label, run.size) for run in runs) == [
        ("first", 1),
        ("first", 1),
        ("next", 1),
    ]
