"""`idempotency_key` is the same for every attempt at one piece of work, and for no other."""

from cadence_app import schedule
from cadence_app.models import DelayedCall
from tests.sample.tasks import batch, fail, note, runs
from tests.support import HOUR, MINUTE, NOW, arm


def keys():
    return [run.call.idempotency_key for run in runs]


def test_it_differs_once_a_retried_call_is_replaced(timeline):
    first = arm(fail.s(10), NOW, key="charge")
    timeline.advance(MINUTE)
    tries = len(runs)
    assert arm(fail.s(99), NOW, key="charge").id == first.id
    timeline.advance(MINUTE)

    assert 1 < tries < len(runs) - 1
    assert set(keys()[:tries]) == {first.id}
    assert len(set(keys()[tries:]) - {first.id}) == 1
    assert first.id not in keys()[tries:]


def test_a_replay_keeps_it(timeline):
    arm(fail.s("a"), HOUR, key="k")
    arm(fail.s("b"), NOW, key="k", attempts=1)
    timeline.run_due()
    DelayedCall.objects.replay()
    timeline.run_due()
    assert (len(runs), len(set(keys()))) == (2, 1)


def test_each_occurrence_and_each_batched_call_has_its_own(timeline):
    schedule(note.s("a"), key="k", every=HOUR, missed="drop", overlap="skip")
    arm(batch.s("b"))
    arm(batch.s("c"))
    timeline.advance(3 * HOUR)
    assert len(set(keys())) == len(runs) == 5
