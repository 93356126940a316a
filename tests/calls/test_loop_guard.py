from cadence_app import Delay, delay_many
from cadence_app.models import DelayedCall
from project.celery import app
from tests.sample.tasks import act, actions, again, batch, endless, labels, runs
from tests.support import DAY, NOW, arm, states


def test_the_third_appearance_of_a_task_is_refused_and_logged(timeline, caplog):
    arm(again.s("a"), NOW)
    timeline.advance(10 * DAY)

    refused = DelayedCall.objects.get(state="refused")
    assert (labels(), refused.parent_id) == (["a", "a"], runs[1].call.id)
    [error] = [record.message for record in caplog.records if record.levelname == "ERROR"]
    assert str(refused.id) in error
    assert "again > again > again" in error
    assert "unchained=True" in error


def test_hop_33_is_refused(timeline):
    arm(app.tasks["hop1"].s(), NOW)
    timeline.run_due()
    assert labels() == list(range(1, 33))
    assert DelayedCall.objects.get(state="refused").task == "hop33"


def test_unchained_on_the_call_or_the_task_goes_on(timeline):
    arm(again.s("call", unchained=True), NOW)
    arm(endless.s("task"), NOW)
    timeline.advance(40 * DAY)
    assert (labels().count("call"), labels().count("task")) == (41, 41)


def test_bulk_arming_is_guarded_too(timeline):
    actions["a"] = lambda _: delay_many([Delay(act.s("a"), after=NOW, overdue=None, key="k")])
    arm(act.s("a"), NOW)
    timeline.run_due()
    assert states() == {"done": 2, "refused": 1}


def test_a_batched_target_is_guarded_too(timeline):
    actions["a"] = lambda _: arm(batch.s("a"), NOW)
    arm(batch.s("a"), NOW)
    timeline.run_due()
    assert states() == {"done": 2, "refused": 1}
