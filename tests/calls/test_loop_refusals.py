"""A call that the loop guard refuses changes no other call, and does not go unnoticed."""

import pytest

from cadence_app import Delay, Refused, delay_many, health
from cadence_app.models import DelayedCall
from cadence_app.testing import Timeline
from tests.sample.tasks import act, actions, again, labels, note
from tests.support import DAY, HOUR, NOW, arm, raises, states


@pytest.mark.parametrize("on_conflict", ["replace", "keep"])
@pytest.mark.parametrize("many", [False, True])
def test_a_refused_call_leaves_the_waiting_one_under_its_key_alone(timeline, on_conflict, many):
    def third(_):
        options = {"key": "k", "on_conflict": on_conflict}
        if many:
            delay_many([Delay(act.s("loop"), after=NOW, overdue=None, **options)])
        else:
            arm(act.s("loop"), NOW, **options)

    waiting = DelayedCall.objects.filter(pk=arm(note.s("waiting"), DAY, key="k").pk)
    before = list(waiting.values())
    actions.update(first=lambda _: arm(act.s("second"), NOW), second=third, loop=lambda _: None)
    arm(act.s("first"), NOW)
    timeline.run_due()

    assert (labels(), list(waiting.values())) == (["first", "second"], before)
    assert states() == {"done": 2, "refused": 1, "pending": 1}


def loop(timeline):
    arm(again.s("a"), NOW)
    timeline.advance(DAY + HOUR)


def test_a_strict_timeline_fails(db):
    with (
        pytest.raises(AssertionError, match=r"(?s)again > again > again.*assert_refused"),
        Timeline(strict=True) as timeline,
    ):
        loop(timeline)


def test_a_strict_timeline_allows_what_the_test_expects(db):
    with Timeline(strict=True) as timeline:
        loop(timeline)
        assert timeline.assert_refused(again).reason.startswith("LOOP")


def test_a_targets_own_refusal_is_no_problem(db):
    with Timeline(strict=True) as timeline:
        actions["a"] = raises(Refused("LOOP: closed"))
        arm(act.s("a"), NOW)
        timeline.run_due()
        assert (states(), health.status().problems) == ({"refused": 1}, [])


@pytest.mark.parametrize("replayed", [False, True])
def test_status_reports_it_for_a_day_or_until_it_is_replayed(timeline, replayed):
    loop(timeline)
    [problem] = health.status().problems
    assert problem.code == "loop"
    assert "1 call(s) of again" in problem.cause
    assert "unchained=True" in problem.fix

    if replayed:
        DelayedCall.objects.replay()
    else:
        timeline.advance(DAY)
    assert health.status().problems == []
