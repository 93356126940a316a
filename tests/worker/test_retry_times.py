"""`retry()` takes its times in every form that Celery does."""

from datetime import UTC, datetime

import pytest

from cadence_app.models import DelayedCall
from tests.sample.tasks import act, actions, runs
from tests.support import HOUR, NOW, SECOND, arm, raises, row, state

START = datetime(2031, 3, 3, tzinfo=UTC)
SOON = START + 50 * SECOND


@pytest.fixture
def start():
    return START


def retries(**options):
    actions["a"] = lambda task: task.retry(**options)


@pytest.mark.parametrize("expires", [50, SOON, SOON.isoformat()], ids=["seconds", "time", "text"])
def test_a_retry_does_not_start_after_its_expiry(timeline, expires):
    retries(countdown=100, expires=expires)
    call = arm(act.s("a"), NOW)
    timeline.advance(HOUR)

    assert (len(runs), state(call)) == (1, "dropped")


def test_each_retry_has_its_own_expiry_within_that_of_the_call(timeline):
    retries(countdown=30, expires=50, max_retries=10)
    call = arm(act.s("a"), NOW, expires=START + 100 * SECOND)
    timeline.advance(HOUR)

    assert ([(run.at - START).seconds for run in runs], state(call)) == ([0, 30, 60, 90], "dropped")


def test_a_replayed_or_replaced_call_forgets_the_expiry_of_its_retry(timeline):
    retries(countdown=100, expires=50)
    replayed, replaced = arm(act.s("a"), NOW), arm(act.s("a"), NOW, key="k")
    timeline.advance(SECOND)
    actions["a"] = raises(ValueError())
    arm(act.s("a"), HOUR, key="k", attempts=2)
    timeline.advance(200 * SECOND)
    assert DelayedCall.objects.filter(state="dropped").replay() == 1
    timeline.advance(2 * HOUR)

    assert (row(replayed).attempt, row(replaced).attempt) == (5, 2)


@pytest.mark.parametrize("eta", ["2031-03-03T00:30:00+00:00", "2031-03-03T02:30:00+02:00"])
def test_an_eta_may_be_text(timeline, eta):
    retries(eta=eta)
    call = arm(act.s("a"), NOW)
    timeline.advance(SECOND)

    assert (state(call), row(call).due_at) == ("pending", START + HOUR / 2)


def test_a_countdown_wins_over_an_eta_as_in_celery(timeline):
    retries(countdown=50, eta=START + HOUR)
    call = arm(act.s("a"), NOW)
    timeline.advance(SECOND)

    assert row(call).due_at == SOON
