"""Django's own `delete()` and `update()` on schedules and calls."""

import pytest
from asgiref.sync import async_to_sync
from django.db.models import ProtectedError

from cadence_app import ReadOnly, periodic, read_only, signals
from cadence_app.models import DelayedCall, Schedule
from tests.sample.tasks import act, actions, fail, labels, note, runs
from tests.schedules.support import START, history, hourly, lasting
from tests.support import DAY, HOUR, MINUTE, SECOND, arm, atomic, raises, rolled_back, states

calls, schedules = DelayedCall.objects, Schedule.objects
DELETES = {
    "queryset": lambda rows: rows.delete(),
    "instance": lambda rows: rows.get().delete(),
    "async queryset": lambda rows: async_to_sync(rows.adelete)(),
    "async instance": lambda rows: async_to_sync(rows.get().adelete)(),
}
each_delete = pytest.mark.parametrize("delete", DELETES.values(), ids=DELETES)


@each_delete
def test_a_deleted_schedule_s_armed_occurrence_does_not_start(timeline, delete):
    hourly(note.s("deleted"))
    hourly(note.s("kept"), key="other")
    timeline.advance(HOUR - SECOND)
    assert delete(schedules.filter(key="k")) == (1, {"cadence_app.Schedule": 1})
    timeline.advance(MINUTE)
    assert (labels(), states()) == (["kept"], {"cancelled": 1, "done": 1})


@each_delete
def test_a_deleted_schedule_s_occurrence_is_not_retried(timeline, delete):
    hourly(fail.s("a"))
    timeline.advance(HOUR)
    delete(schedules.all())
    timeline.advance(DAY)
    assert (labels(), schedules.count()) == (["a"], 0)


def test_a_schedule_that_is_deleted_during_a_run_is_not_retried(timeline):
    actions["a"] = lambda task: (schedules.all().delete(), raises(ValueError())(task))
    hourly(act.s("a"))
    timeline.advance(DAY)
    assert (labels(), history()) == (["a"], [(1, "failed")])


def test_a_delete_that_is_rolled_back_stops_nothing(committing):
    hourly()
    committing.advance(HOUR - SECOND)
    with rolled_back():
        schedules.all().delete()
    committing.advance(SECOND)
    assert labels() == ["a"]


@each_delete
def test_a_declared_schedule_is_not_deleted_as_it_would_come_back_unpaused(timeline, delete):
    periodic(args=["a"], every=HOUR, missed="latest", overlap="skip")(note)
    timeline.advance(MINUTE)
    schedules.pause()
    with pytest.raises(ProtectedError, match="'note' is declared in code"):
        delete(schedules.all())
    timeline.advance(DAY)
    assert labels() == []


@each_delete
def test_deleting_a_running_call_lets_no_other_run_beside_it(timeline, delete):
    def delete_itself(task):
        if len(runs) == 1:
            seen.append(delete(calls.filter(state="running"))[0])
            lasting(timeline, 1.5 * HOUR)(task)
            seen.append(len(runs))
            raise ValueError

    seen, actions["a"] = [], delete_itself
    hourly(act.s("a"))
    timeline.advance(HOUR)
    timeline.advance(10 * MINUTE)
    assert (seen, history()) == ([0, 1], [(1, "failed"), (2, "skipped")])


@each_delete
def test_deleting_a_waiting_call_reports_it_as_cancelled(committing, delete):
    def receive(outcome, **_):
        heard.append(outcome.id)

    heard, call = [], arm(note.s("a"), key="k", after=HOUR)
    signals.call_cancelled.connect(receive)
    try:
        with atomic():
            assert delete(calls.filter(state="pending")) == (1, {"cadence_app.DelayedCall": 1})
    finally:
        signals.call_cancelled.disconnect(receive)
    assert (heard, calls.count()) == ([call.id], 0)


@pytest.mark.parametrize("rows", [calls, schedules], ids=["calls", "schedules"])
def test_delete_keeps_django_s_guards_and_obeys_read_only(timeline, rows):
    hourly()
    timeline.advance(HOUR)
    assert not hasattr(rows, "delete")
    with pytest.raises(TypeError, match="limit"):
        rows.all()[:1].delete()
    with read_only(), pytest.raises(ReadOnly):
        rows.all().delete()
    assert (rows.none().delete(), rows.count()) == ((0, {}), 1)


@pytest.mark.parametrize(
    ("rows", "change", "advice"),
    [
        (calls, {"state": "cancelled"}, r"cancel\(\)"),
        (calls, {"due_at": START}, r"reschedule\(\)"),
        (calls, {"key": "other"}, r"delay\(\)"),
        (schedules, {"state": "paused"}, r"pause\(\)"),
        (schedules, {"cron": "@daily"}, r"schedule\(\)"),
        (schedules, {"expires_at": START}, r"schedule\(\)"),
        (schedules, {"key": "other"}, r"schedule\(\)"),
    ],
)
def test_an_update_that_would_not_take_effect_is_refused(timeline, rows, change, advice):
    hourly()
    timeline.advance(HOUR - SECOND)
    with pytest.raises(TypeError, match=advice):
        rows.update(**change)
    with pytest.raises(TypeError, match=advice), atomic():
        rows.bulk_update(list(rows.all()), list(change))
