import pytest
from celery import signals, signature

from cadence_app import cancel
from cadence_app.celeryapp import routing
from cadence_app.models import DelayedCall
from tests.sample.tasks import batch, declared, labels, note
from tests.support import HOUR, MINUTE, NOW, SECOND, arm, row, state


def message_of(timeline, signature):
    arm(signature, NOW)
    timeline.sweep()
    return timeline.messages[-1]


def test_the_tasks_options_hold_and_the_signature_overrides_them(timeline):
    own = message_of(timeline, declared.s("a"))
    overridden = message_of(timeline, declared.s("a").set(queue="urgent", soft_time_limit=9))

    assert (own.routing_key, own.priority, own.headers["timelimit"]) == ("declared", 3, [20, None])
    assert (overridden.routing_key, overridden.priority) == ("urgent", 3)
    assert overridden.headers["timelimit"] == [20, 9]


def test_a_message_never_expires(timeline):
    assert message_of(timeline, declared.s("a")).headers["expires"] is None


def test_headers_shadow_and_stamps_are_carried(timeline):
    stamped = note.s("a").set(headers={"tenant": "north"}, shadow="shade").stamp(batch_no=7)
    headers = message_of(timeline, stamped).headers
    assert (headers["tenant"], headers["shadow"]) == ("north", "shade")
    assert headers["stamps"] == {"batch_no": 7}


def test_routes_are_those_in_force_when_the_call_is_sent(timeline, celery_conf):
    celery_conf(task_routes={"note": {"queue": "before"}})
    call = arm(note.s("a"), NOW)
    assert call.queue == "before"

    celery_conf(task_routes={"no*": {"queue": "after"}})
    timeline.sweep()
    assert (timeline.messages[0].routing_key, row(call).queue) == ("after", "after")


def test_a_router_sees_each_calls_arguments(timeline, celery_conf):
    celery_conf(task_routes=[lambda name, args, *_, **__: {"queue": f"for-{args[0]}"}])
    assert [message_of(timeline, note.s(x)).routing_key for x in "ab"] == ["for-a", "for-b"]


def test_a_router_that_reads_arguments_also_routes_batched_calls(timeline, celery_conf):
    celery_conf(task_routes=[lambda name, args, *_, **__: {"queue": f"for-{args[0]}"}])
    for label in "aab":
        arm(batch.s(label), NOW)
    timeline.sweep()
    assert sorted(message.routing_key for message in timeline.messages) == ["for-a", "for-b"]


def test_publish_signals_fire_for_each_message_and_can_add_headers(timeline):
    seen = []

    def before(headers, body, **_):
        headers["trace"] = body[0][0]

    def after(sender, headers, **_):
        seen.append((sender, headers["id"]))

    signals.before_task_publish.connect(before)
    signals.after_task_publish.connect(after)
    try:
        calls = [arm(note.s(label), NOW) for label in "ab"]
        timeline.sweep()
    finally:
        signals.before_task_publish.disconnect(before)
        signals.after_task_publish.disconnect(after)
    assert [message.headers["trace"] for message in timeline.messages] == ["a", "b"]
    assert seen == [("note", str(call.id)) for call in calls]


def test_a_remote_call_is_guarded_here_and_forwarded_as_a_plain_message(timeline):
    remote = signature("billing.charge", args=[7], kwargs={"fee": 1}, queue="billing")
    call, cancelled = arm(remote, remote=True), arm(remote, remote=True)
    timeline.advance(HOUR - SECOND)
    assert cancel(cancelled.id)
    timeline.advance(HOUR)

    [message] = timeline.messages
    assert (message.task, message.routing_key) == ("billing.charge", "billing")
    assert (message.body[:2], message.headers["id"]) == ([[7], {"fee": 1}], str(call.id))
    assert "cadence" not in message.headers
    assert state(call) == "done"


@pytest.mark.parametrize("already_sent", [False, True])
def test_renamed_carries_calls_over(timeline, settings, already_sent):
    call = arm(note.s("a"), NOW)
    DelayedCall.objects.update(task="old.note")
    if already_sent:
        timeline.sweep()
    settings.CADENCE = {"RENAMED": {"old.note": "note"}}
    timeline.advance(MINUTE)
    assert (labels(), row(call).attempt) == (["a"], 1)


def test_a_call_whose_task_is_gone_ends_failed_and_can_be_replayed(timeline, settings):
    call = arm(note.s("a"), NOW)
    DelayedCall.objects.update(task="old.note")
    timeline.advance(10 * MINUTE)
    assert state(call) == "pending"
    timeline.advance(HOUR)
    assert (state(call), row(call).reason[:13]) == ("failed", "NotRegistered")

    settings.CADENCE = {"RENAMED": {"old.note": "note"}}
    assert DelayedCall.objects.replay() == 1
    timeline.run_due()
    assert labels() == ["a"]


@pytest.fixture
def on_sqs(monkeypatch):
    monkeypatch.setattr(routing, "driver", lambda app: "sqs")


@pytest.mark.parametrize("routed", [False, True])
def test_on_sqs_large_arguments_are_read_from_the_row(timeline, celery_conf, on_sqs, routed):
    if routed:
        celery_conf(task_routes=[lambda name, args, *_, **__: {"queue": f"for-{args[0][0]}"}])
    large = "b" * 100_000
    small, bare = (message_of(timeline, note.s(label)) for label in ("a", large))
    timeline.run_due()

    assert (small.body[0], bare.body[0]) == (["a"], [])
    assert bare.routing_key == ("for-b" if routed else "celery")
    assert labels() == ["a", large]


def test_on_sqs_a_large_remote_call_is_forwarded_with_its_arguments(timeline, on_sqs):
    large = "b" * 100_000
    arm(signature("billing.charge", args=[large], queue="billing"), NOW, remote=True)
    timeline.run_due()

    assert [message.body[0] for message in timeline.messages] == [[large]]
