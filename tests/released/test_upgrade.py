"""Rows and queued messages that a release wrote still open and run."""

from datetime import UTC, datetime, timedelta
from uuid import UUID

import pytest
from django.apps import apps

from cadence_app import cancel, delay, reschedule, schedule, unschedule
from cadence_app.models import DelayedCall, Schedule, State
from cadence_app.testing import Timeline
from harness.record import Record
from tests.gateway import support as gateway
from tests.released import targets
from tests.released.support import CONTEXT, call, labels
from tests.released.targets import CAPTURED, OWNER, TYPED, note
from tests.sample.models import Token
from tests.support import DAY, HOUR, MINUTE, MONGODB, SECOND

FLAGS = {"remote", "shared", "halted", "suspect", "overdue_given"}


@pytest.fixture
def record(tmp_path, monkeypatch):
    monkeypatch.setenv("SITE_DIRECTORY", str(tmp_path))
    return Record(tmp_path)


@pytest.fixture
def timeline(capture, record, settings, celery_conf):
    """A timeline that starts at the moment of the capture, in the project that made it."""
    settings.CADENCE = CONTEXT
    celery_conf(task_always_eager=True)  # Otherwise Celery would publish each `link`.
    targets.declare()
    Token.objects.create(id=OWNER)
    with Timeline(CAPTURED, strict=True) as timeline:
        yield timeline


def meaning(model, column, raw):
    """Decode a raw value as docs/internals.md describes it, with none of Cadence's code."""
    if raw is None:
        return None
    if column == "slot" or (column.endswith("_id") and model != "Mark"):
        return UUID(raw)
    if column.endswith("_at") or column in {"at", "anchor", "busy_since"}:
        return datetime(1970, 1, 1, tzinfo=UTC) + timedelta(microseconds=raw)
    if column in {"overdue", "backoff", "max_wait", "every"}:
        return timedelta(microseconds=raw)
    return bool(raw) if column in FLAGS else raw


def detail(record, label):
    [start] = record.starts(label)
    return start.detail


def test_every_stored_value_reads_back(capture):
    for name in ("DelayedCall", "Schedule", "Mark"):
        released = capture.released_apps.get_model("cadence_app", name)._meta
        expected = [
            {
                field.name: meaning(name, field.column, row.get(field.column))
                for field in released.fields
            }
            for row in capture.tables[released.db_table]
        ]
        read = apps.get_model("cadence_app", name).objects.values(*expected[0])
        pk = released.pk.name
        assert {row[pk]: row for row in read} == {row[pk]: row for row in expected}

    assert {each.state for each in DelayedCall.objects.all()} == set(State.values) - {"queued"}
    assert {each.state for each in Schedule.objects.all()} == {"active", "paused", "ended"}
    typed = call("typed")
    assert (typed.args, typed.kwargs) == (("typed", *TYPED), {"price": TYPED[0]})
    assert (typed.due_at, typed.overdue) == (CAPTURED + 10 * MINUTE, HOUR)


def test_all_that_was_waiting_runs_once_though_every_message_is_lost(timeline, record):
    # On MongoDB the calls of `delay_many` are still staged, as their caller died.
    assert DelayedCall.objects.filter(key="bulk").exists() != MONGODB
    timeline.advance(MINUTE)  # It ends with a full sweep, which stores them.
    timeline.advance(59 * MINUTE)

    pending = ["typed", "keyed", "owned", "batched", "options", "link", "context", "child"]
    sent = ["plain", "plain's link", "batch 0", "batch 1", "bare", "probe", "lost", "occurrence"]
    schedules = ["cron", "every", "owned schedule", "declared", "pulse 13/24"]
    bulk, second_attempts = ["bulk 0", "bulk 1", "bulk 2"], ["retried", "running"]
    assert labels(record) == sorted([*pending, *sent, *schedules, *bulk, *second_attempts])
    assert sorted(each.label for each in record.starts() if each.attempt == 2) == second_attempts

    arguments = {"args": repr(TYPED), "kwargs": repr({"price": TYPED[0]}), "tenant": None}
    assert detail(record, "typed") == arguments
    assert detail(record, "every") == {"args": repr(TYPED), "kwargs": "{}", "tenant": "acme"}
    assert detail(record, "context")["tenant"] == "acme"
    assert detail(record, "batched")["args"] == detail(record, "bulk 2")["args"] == repr(TYPED[:1])
    timeline.assert_ran(note.s("keyed"), at=CAPTURED + 10 * MINUTE)
    timeline.assert_ran(note.s("cron"), at=datetime(2026, 3, 2, 12, 30, tzinfo=UTC))
    charges = [each for each in timeline.messages if each.task == "billing.charge"]
    assert [(each.routing_key, each.body[0]) for each in charges] == [
        ("billing", [label, TYPED[0]]) for label in ("forward", "remote")
    ]


def test_a_stored_call_is_sent_with_its_options(timeline):
    timeline.jump(10 * MINUTE)
    timeline.sweep()

    [sent] = [each for each in timeline.messages if each.headers["id"] == str(call("options").id)]
    assert (sent.routing_key, sent.priority) == ("mail", 3)
    assert (sent.headers["x-shop"], sent.headers["timelimit"][0]) == ("north", 20)
    assert [each["args"] for each in sent.body[2]["errbacks"]] == [["errback"]]


def test_stored_calls_are_cancelled_replaced_moved_and_replayed(capture, timeline, record):
    keyed, delays = call("keyed"), Token(id=OWNER).delays
    replacement = delay(note.s("replacement"), key="Clé:😀", after=MINUTE, overdue=None)
    assert (replacement.id, replacement.created) == (keyed.id, False)
    assert delays.get("deadline").id == call("owned").id
    assert delays.cancel("deadline")
    assert cancel(call("typed").id)
    assert cancel(call("plain").id)
    assert not cancel(call("done").id)
    assert reschedule(call("context").id, after=2 * MINUTE)
    assert DelayedCall.objects.filter(state="dropped").replay() == 1
    timeline.deliver(capture.message("plain"))
    timeline.advance(15 * MINUTE)

    assert {"keyed", "owned", "typed", "plain"}.isdisjoint(labels(record))
    timeline.assert_ran(note.s("replacement"), at=CAPTURED + MINUTE)
    timeline.assert_ran(note.s("context"), at=CAPTURED + 2 * MINUTE)
    timeline.assert_ran(note.s("dropped"))


def test_stored_schedules_are_kept_replaced_resumed_and_ended(timeline, record):
    ids = set(Schedule.objects.values_list("pk", flat=True))
    policies = {"missed": "latest", "overlap": "skip"}
    same = schedule(note.s("cron"), key="cron", cron="30 * * * *", zone="Europe/Paris", **policies)
    assert (same.created, same.revision) == (False, 0)
    assert not schedule(note.s("replacement"), key="every", every=15 * MINUTE, **policies).created
    assert Schedule.objects.get(key="paused").resume()
    assert Token(id=OWNER).delays.unschedule("digest")
    assert unschedule("occurrence")
    timeline.advance(25 * MINUTE)

    assert set(Schedule.objects.values_list("pk", flat=True)) == ids
    ran = dict.fromkeys(["cron", "replacement", "paused", "declared"], 1)
    ended = dict.fromkeys(["every", "owned schedule", "occurrence"], 0)
    assert {label: len(record.starts(label)) for label in ran | ended} == ran | ended


def test_a_message_that_the_gateway_stored_is_read_and_its_key_cancels_it(timeline):
    stored = DelayedCall.objects.get(task="cadence_app.gateway")
    DelayedCall.objects.exclude(pk=stored.pk).cancel()
    assert gateway.waiting() == [b"\0\xff"]
    assert stored.due_at == stored.armed_at + DAY

    gateway.take(gateway.message(key="k", cancel=True))
    assert DelayedCall.objects.get(pk=stored.pk).state == "cancelled"


def test_each_queued_message_starts_its_calls_once(capture, timeline, record):
    """No sweep runs here, so only the stored message can have started a call."""
    timeline.jump(SECOND)
    expected = []
    for name, starts in {
        "plain": ["plain", "plain's link"],
        "batch": ["batch 0", "batch 1"],
        "bare": ["bare"],
        "occurrence": ["occurrence"],
        "forward": [],
        "probe": ["probe"],
    }.items():
        timeline.deliver(capture.message(name))
        timeline.deliver(capture.message(name))
        assert labels(record) == sorted(expected := [*expected, *starts])

    assert {call(label).state for label in {*expected, "forward"} - {"plain's link"}} == {"done"}
    assert detail(record, "plain") == {"args": repr(TYPED), "kwargs": "{}", "tenant": "acme"}
    assert detail(record, "bare")["args"] == repr(TYPED)
    [charge] = [each for each in timeline.messages if each.task == "billing.charge"]
    assert (charge.routing_key, charge.body[0]) == ("billing", ["forward", TYPED[0]])
    # The probe came before the original, so what was sent with that is to be sent again.
    assert call("lost").state == "pending"


def test_a_queued_tick_sweeps(capture, timeline):
    timeline.jump(10 * MINUTE)
    timeline.deliver(capture.message("tick"))

    assert str(call("typed").id) in [each.headers["id"] for each in timeline.messages]
