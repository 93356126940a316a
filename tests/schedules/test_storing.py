"""Storing, replacing, pausing and ending a schedule."""

from decimal import Decimal

import pytest
from asgiref.sync import async_to_sync
from celery import signature
from django.core import serializers
from django.core.management import call_command

from cadence_app import (
    ReadOnly,
    Refused,
    aschedule,
    aunschedule,
    cancel,
    read_only,
    unschedule,
)
from cadence_app.models import DelayedCall, Schedule
from tests.costs import statements
from tests.sample.tasks import act, actions, again, echo, fail, labels, note, runs
from tests.schedules.support import START, began, due, history, hourly
from tests.support import DAY, HOUR, MINUTE, SECOND, arm, atomic, raises, rolled_back

schedules = Schedule.objects


def test_it_exists_only_if_the_transaction_commits(committing):
    with rolled_back():
        hourly(note.s("never"), key="a", every=SECOND)
    with atomic():
        hourly(note.s("kept"), key="b")
    with rolled_back():
        assert unschedule("b")
    committing.advance(HOUR)
    assert labels() == ["kept"]


def test_a_near_occurrence_goes_out_at_the_commit(committing):
    with atomic():
        hourly(every=3 * SECOND)
        assert not committing.messages
    assert len(committing.messages) == 1


def test_the_same_values_write_nothing(timeline):
    first = hourly()
    timeline.advance(HOUR - SECOND)
    before = list(schedules.values()), list(DelayedCall.objects.values())
    assert len(statements(hourly)) == 1
    again = hourly()
    assert (first.created, again.created, again.id) == (True, False, first.id)
    assert (list(schedules.values()), list(DelayedCall.objects.values())) == before


@pytest.mark.parametrize("lead", [30 * MINUTE, SECOND], ids=["unarmed", "sent"])
def test_new_arguments_keep_the_beat(timeline, lead):
    hourly(note.s("old"))
    timeline.advance(HOUR - lead)
    assert not hourly(note.s("new")).created
    timeline.advance(HOUR + lead)
    assert (labels(), began()) == (["new", "new"], [1, 2])


def test_replacing_does_not_lose_an_occurrence_that_is_waiting_in_the_queue(timeline):
    hourly(note.s("old"))
    timeline.jump(HOUR)
    timeline.sweep()
    timeline.jump(MINUTE)
    hourly(note.s("new"))
    timeline.run_due()
    assert (labels(), due()) == (["new"], [1])


def test_replacing_does_not_repeat_an_occurrence(timeline):
    hourly(note.s("old"), cron="@hourly")
    timeline.advance(HOUR)
    hourly(note.s("new"), cron="@hourly")
    hourly(note.s("newer"), cron="0,30 * * * *")
    timeline.advance(MINUTE)
    assert labels() == ["old"]


def test_new_times_count_from_now(timeline):
    hourly()
    timeline.advance(HOUR - SECOND)
    hourly(every=2 * HOUR)
    timeline.advance(5 * HOUR)
    assert began(SECOND) == [3 * 3600 - 1, 5 * 3600 - 1]


def test_keys_are_exact_and_apart_from_those_of_calls(timeline):
    keys = ["k", "K", "k ", "ké", "k\N{GRINNING FACE}"]
    for key in keys:
        hourly(note.s(key), key=key)
    arm(note.s("call"), key="k", after=HOUR)
    assert schedules.filter(key="k").count() == 1
    timeline.advance(HOUR - SECOND)
    assert cancel(key="k")
    timeline.advance(SECOND)
    assert sorted(labels()) == sorted(keys)


def test_an_occurrence_has_the_arguments_and_options_of_the_signature(timeline):
    stored = hourly(echo.s(Decimal("10.50"), text="a\0\\'%s").set(queue="other", priority=3))
    timeline.jump(HOUR)
    timeline.sweep()
    assert [(each.routing_key, each.priority) for each in timeline.messages] == [("other", 3)]
    timeline.run_due()
    assert (runs[0].args, runs[0].kwargs) == ((Decimal("10.50"),), {"text": "a\0\\'%s"})
    assert [call.id for call in stored.calls()] == [runs[0].call.id]


def test_an_occurrence_can_be_another_service_s_task(timeline):
    hourly(signature("billing.close_day", [7], queue="billing"), remote=True)
    timeline.advance(2 * HOUR)
    assert [message.task for message in timeline.messages] == ["billing.close_day"] * 2


def test_each_occurrence_is_on_a_fresh_trail(timeline):
    actions["a"] = lambda _: hourly(act.s("a"), attempts=len(runs))
    hourly(act.s("a"))
    timeline.advance(5 * HOUR)
    assert history() == [(hour, "done") for hour in range(1, 6)]


def test_unschedule_stops_an_occurrence_that_is_already_sent(timeline):
    hourly()
    timeline.advance(HOUR - SECOND)
    assert [unschedule("k"), unschedule("k"), unschedule("other")] == [True, False, False]
    timeline.advance(DAY)
    assert history() == [(1, "cancelled")]


def test_unschedule_stops_the_retries(timeline):
    hourly(fail.s("a"))
    timeline.advance(HOUR)
    unschedule("k")
    timeline.advance(DAY)
    assert labels() == ["a"]


def test_a_target_can_end_its_own_schedule_by_key(timeline):
    actions["a"] = lambda _: unschedule("k")
    hourly(act.s("a"))
    timeline.advance(DAY)
    assert history() == [(1, "done")]


def test_an_ended_schedule_starts_afresh_when_it_is_stored_again(timeline):
    hourly(missed="catch_up")
    unschedule("k")
    timeline.advance(10.5 * HOUR)
    assert hourly(missed="catch_up").created
    timeline.advance(HOUR)
    assert due() == [11.5]


@pytest.mark.parametrize("missed", ["drop", "latest", "catch_up"])
def test_a_week_s_pause_leaves_no_burst(timeline, missed):
    stored = hourly(missed=missed)
    timeline.advance(HOUR - SECOND)
    assert [stored.pause(), stored.pause(), stored.state] == [True, False, "paused"]
    timeline.advance(7 * DAY + 30 * MINUTE)
    assert [stored.resume(), stored.resume(), stored.state] == [True, False, "active"]
    timeline.advance(HOUR)
    assert due() == [7 * 24 + 2]


def test_storing_it_again_does_not_resume_it(timeline):
    hourly().pause()
    assert [hourly().state, hourly(note.s("b")).state] == ["paused", "paused"]
    timeline.advance(DAY)
    assert schedules.resume() == 1
    timeline.advance(HOUR)
    assert labels() == ["b"]


def test_querysets_change_any_number_and_count_them(timeline, monkeypatch):
    monkeypatch.setattr("cadence_app.storage.schedule_rows.BATCH", 2)
    for key in ("user:7:a", "user:7:b", "user:7:c", "user:70:a"):
        hourly(note.s(key), key=key)
    chosen = schedules.filter(key__startswith="user:7:")
    assert [chosen.pause(), chosen.order_by("key")[:1].resume(), chosen.unschedule()] == [3, 1, 3]
    timeline.advance(HOUR)
    assert labels() == ["user:70:a"]


def test_it_ends_when_it_expires(timeline):
    stored = hourly(expires=START + 3 * HOUR)
    timeline.advance(DAY)
    stored.refresh_from_db()
    assert (due(), stored.state, stored.ended_at) == ([1, 2], "ended", START + 3 * HOUR)


def test_a_later_end_date_lets_it_go_on(timeline):
    hourly(expires=START + 1.5 * HOUR)
    timeline.advance(1.25 * HOUR)
    hourly(expires=START + 3.5 * HOUR)
    timeline.advance(DAY)
    assert due() == [1, 2, 3]


@pytest.mark.parametrize("left", [MINUTE, -MINUTE])
def test_an_earlier_end_date_stops_the_retries(timeline, left):
    hourly(fail.s("a"), missed="catch_up", backoff=HOUR)
    timeline.advance(HOUR)
    stored = hourly(fail.s("a"), missed="catch_up", backoff=HOUR, expires=timeline.now + left)
    assert stored.state == ("active" if left == MINUTE else "ended")
    timeline.advance(DAY)
    assert history() == [(1, "dropped")]


def test_nothing_is_caught_up_after_the_end_date(timeline):
    hourly(missed="catch_up", expires=START + 3.5 * HOUR)
    hourly(key="paused", expires=START + HOUR).pause()
    timeline.jump(DAY)
    timeline.run_due()
    assert history() == [(1, "dropped")]
    assert not schedules.in_force()


def test_a_refusal_ends_it(timeline):
    actions["a"] = lambda task: len(runs) == 3 and raises(Refused("PAID"))(task)
    hourly(act.s("a"))
    timeline.advance(DAY)
    assert history() == [(1, "done"), (2, "done"), (3, "refused")]
    assert schedules.values_list("state", "reason").get() == ("ended", "Refused: PAID")


def test_a_refusal_does_not_end_values_that_were_stored_during_its_run(timeline):
    actions["a"] = lambda task: (hourly(note.s("new")), raises(Refused())(task))
    hourly(act.s("a"))
    timeline.advance(2 * HOUR)
    assert labels() == ["a", "new"]


def test_the_refusal_of_a_call_that_an_occurrence_armed_does_not_end_it(timeline):
    hourly(again.s("a"), every=10 * DAY)
    timeline.advance(19 * DAY)
    assert DelayedCall.objects.filter(state="refused").count() == 1
    assert schedules.get().state == "active"


@pytest.mark.parametrize("prune", [lambda t: t.sweep(), lambda _: call_command("cadence", "prune")])
def test_ended_schedules_are_pruned_like_calls(timeline, prune):
    hourly(key="ended")
    hourly(key="paused").pause()
    unschedule("ended")
    counts = []
    for days in (29, 2):
        timeline.jump(days=days)
        prune(timeline)
        counts.append(schedules.count())
    assert counts == [2, 1]


def test_nothing_changes_under_read_only(timeline):
    stored = hourly()
    for change in (hourly, lambda: unschedule("k"), stored.pause, schedules.resume):
        with read_only(), pytest.raises(ReadOnly):
            change()
    with pytest.raises(TypeError, match="cannot be saved"):
        stored.save()


def test_the_async_twins(timeline):
    terms = {"every": HOUR, "missed": "latest", "overlap": "skip"}
    stored = async_to_sync(aschedule)(note.s("a"), key="k", **terms)
    assert async_to_sync(stored.apause)()
    assert async_to_sync(stored.aresume)()
    assert async_to_sync(aunschedule)("k")


def test_schedules_survive_dumpdata_and_loaddata(timeline):
    hourly()
    hourly(key="cron", cron="30 * * * *")
    dump = serializers.serialize("json", schedules.all())
    schedules.all().delete()
    for each in serializers.deserialize("json", dump):
        each.save()
    timeline.advance(HOUR)
    assert due() == [0.5, 1]
