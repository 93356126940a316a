import pytest
from amqp.exceptions import MessageNacked

from cadence_app import Delay, delay_many, runtime
from cadence_app.celeryapp.message import BrokerDown
from cadence_app.core import clock
from cadence_app.dispatch import sweep as sweeping
from cadence_app.dispatch.prune import prune
from cadence_app.dispatch.standby import sweep_if_overdue
from cadence_app.dispatch.sweep import SweepFailed, sweep
from cadence_app.models import DelayedCall
from tests.sample.tasks import fail, labels, note, runs
from tests.support import DAY, HOUR, MINUTE, NOW, SECOND, arm, row, state, states


def arm_notes(count, after):
    delay_many(Delay(note.s(n), after=after(n), overdue=None) for n in range(count))


def test_everything_due_drains_in_one_pass_oldest_first(timeline, settings, monkeypatch):
    settings.CADENCE = {"MAX_AHEAD": 5}
    monkeypatch.setattr("cadence_app.dispatch.window.PAGE", 7)
    arm_notes(30, lambda n: -n * SECOND)

    assert timeline.sweep() == 30
    assert [message.body[0][0] for message in timeline.messages] == list(reversed(range(30)))
    assert {message.headers["eta"] for message in timeline.messages} == {None}


def test_a_capped_sweep_books_another_so_that_every_call_is_on_time(timeline, settings):
    settings.CADENCE = {"MAX_AHEAD": 5}
    arm_notes(40, lambda n: SECOND + n * SECOND / 10)
    timeline.sweep()
    timeline.sweep()
    assert [message.task for message in timeline.messages] == ["note"] * 5 + ["cadence_app.sweep"]

    while timeline.messages:  # No tick: only what has been sent.
        assert sum(m.task == "note" and m.eta > clock.now() for m in timeline.messages) <= 5
        message = min(timeline.messages, key=lambda message: message.eta)
        timeline.jump(microseconds=max(0, message.eta - clock.now()))
        timeline.deliver(message)
    assert labels() == list(range(40))
    assert all(run.at == run.call.due_at for run in runs)


def test_ticks_that_piled_up_return_at_once(timeline, django_assert_max_num_queries):
    sweep(unless_recent=True)
    arm(note.s("a"), NOW)
    with django_assert_max_num_queries(2):
        assert sweeping.Sweep("default", lambda: False).run(unless_recent=True) == 0

    timeline.jump(seconds=4)
    assert sweep(unless_recent=True) == 1


def test_a_sweep_keeps_to_its_regions_and_restamps_what_it_takes_over(timeline, settings):
    settings.CADENCE = {"REGION": 1}
    call = arm(note.s("a"), NOW)
    settings.CADENCE = {}
    timeline.run_due()
    assert runs == []

    settings.CADENCE = {"REGIONS": [0, 1]}
    timeline.run_due()
    assert (labels(), row(call).region) == (["a"], 0)


@pytest.mark.parametrize(
    "damage",
    [
        {"payload": "{not json"},
        {"payload": '[[{"__type__":"gone","__value__":1}],{}]'},
        {"payload": "[1,2]"},
        {"options": "{not json"},
        {"options": '{"serializer":"unheard-of"}'},
    ],
)
def test_a_row_that_cannot_be_sent_fails_and_its_batch_goes_out(timeline, caplog, damage):
    _, bad, _ = (arm(note.s(label), NOW) for label in "abc")
    DelayedCall.objects.filter(pk=bad.pk).update(**damage)
    timeline.run_due()

    assert (labels(), state(bad)) == (["a", "c"], "failed")
    assert f"Failed note[{bad.id}]" in caplog.text


def test_a_row_that_cannot_be_routed_fails_and_can_be_replayed(timeline, celery_conf):
    calls = [arm(note.s(number), NOW) for number in (1, 0, 2)]
    celery_conf(task_routes=[lambda name, args, *_, **__: {"queue": f"q{2 // args[0]}"}])
    timeline.run_due()
    assert [state(call) for call in calls] == ["done", "failed", "done"]

    celery_conf(task_routes=None)
    assert DelayedCall.objects.replay() == 1
    timeline.run_due()
    assert labels() == [1, 2, 0]


def test_a_broker_that_is_down_fails_no_caller_and_loses_nothing(committing, monkeypatch):
    def down(*args, **kwargs):
        raise BrokerDown("refused")

    with monkeypatch.context() as outage:
        outage.setattr(runtime.current().broker, "publish", down)
        call = arm(note.s("a"), NOW)
        with pytest.raises(SweepFailed, match="broker cannot be reached"):
            committing.sweep()
        assert state(call) == "pending"
    committing.run_due()
    assert labels() == ["a"]


def break_after(messages, monkeypatch):
    publish = runtime.current().broker.publish

    def flaky(*args, **kwargs):
        if len(runtime.current().broker.messages) >= messages:
            raise BrokerDown("timed out")
        publish(*args, **kwargs)

    monkeypatch.setattr(runtime.current().broker, "publish", flaky)


def test_what_a_broker_took_before_it_failed_is_not_sent_again(timeline, monkeypatch):
    for number in range(120):
        arm(note.s(number), NOW)
    with monkeypatch.context() as outage:
        break_after(100, outage)
        with pytest.raises(SweepFailed):
            timeline.sweep()
    assert (timeline.sweep(), len(timeline.messages)) == (20, 120)


def test_a_probe_that_met_an_outage_does_not_delay_the_next(timeline, monkeypatch):
    for number in range(5):
        arm(note.s(number), NOW)
    timeline.sweep()
    timeline.messages.clear()
    timeline.jump(seconds=20)
    with monkeypatch.context() as outage:
        break_after(0, outage)
        with pytest.raises(SweepFailed):
            timeline.sweep()
    timeline.advance(seconds=20)
    assert sorted(labels()) == list(range(5))


def test_a_queue_that_refuses_holds_up_no_other(timeline, monkeypatch):
    publish = runtime.current().broker.publish

    def full(body, **options):
        if options["routing_key"] == "full":
            raise MessageNacked
        publish(body, **options)

    for number in range(5):
        arm(note.s(number).set(queue="full"), NOW)
    arm(note.s("other"), NOW)
    with monkeypatch.context() as outage:
        outage.setattr(runtime.current().broker, "publish", full)
        timeline.advance(MINUTE)
    assert labels() == ["other"]

    timeline.advance(MINUTE)
    assert states() == {"done": 6}


def test_pruning_is_automatic_and_spares_what_is_recent_or_waiting(timeline):
    arm(note.s("old"), NOW)
    arm(fail.s("old"), NOW, attempts=1)
    recent, waiting = arm(note.s("recent"), 2 * DAY), arm(note.s("waiting"), 400 * DAY)
    timeline.advance(30 * DAY + HOUR)
    assert set(DelayedCall.objects.all()) == {recent, waiting}


def test_pruning_goes_in_bounded_batches(timeline, monkeypatch):
    monkeypatch.setattr("cadence_app.dispatch.prune.BATCH", 4)
    arm_notes(10, lambda _: HOUR)
    DelayedCall.objects.cancel()
    timeline.jump(31 * DAY)
    assert (prune(seconds=-1), prune()) == (4, 6)


def test_beat_sweeps_only_when_the_ticks_have_not(timeline):
    timeline.sweep()
    arm(note.s("a"), NOW)
    timeline.jump(seconds=6)
    assert (sweep_if_overdue(), timeline.messages) == (1.5 * clock.SECOND, [])

    timeline.jump(seconds=1.5)
    sweep_if_overdue()
    assert len(timeline.messages) == 1
