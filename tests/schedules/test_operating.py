"""What schedules cost a sweep, and what `status` says of them."""

import pytest

from cadence_app import health
from cadence_app.dispatch.scheduler import due
from cadence_app.models import Schedule
from tests.costs import analyse, scans, statements
from tests.sample.tasks import fail, labels, note
from tests.schedules.support import hourly, store_many
from tests.support import HOUR, MINUTE, SECOND, states


def codes():
    found = health.status().problems
    assert health.problems() == found
    return [problem.code for problem in found]


def test_an_idle_sweep_reads_no_schedule(committing):
    committing.sweep()
    committing.jump(MINUTE)
    empty = len(statements(committing.sweep))
    store_many(3000)
    analyse("cadence_app_schedule")
    committing.jump(MINUTE)
    assert len(statements(committing.sweep)) == empty
    committing.jump(MINUTE)
    assert scans(committing.sweep, "cadence_app_schedule") == []


def test_arming_takes_the_same_statements_for_two_as_for_hundreds(timeline):
    counts = []
    for count in (2, 300):
        store_many(count)
        timeline.jump(HOUR)
        sent = statements(timeline.sweep)
        # Some drivers write each schedule by itself.
        counts.append(sum("cadence_app_delayedcall" in each or "slot" in each for each in sent))
        assert Schedule.objects.unschedule() == count
        Schedule.objects.all().delete()
    assert counts[0] == counts[1]


def test_any_number_that_are_due_together_go_out_in_one_sweep(timeline, monkeypatch):
    monkeypatch.setattr(due, "PAGE", 1100)
    store_many(2500)
    timeline.jump(HOUR)
    assert timeline.sweep() == 2500
    assert states() == {"sent": 2500}


@pytest.mark.parametrize(
    ("change", "code"), [({"task": "gone"}, "vanished_task"), ({"shape": "[3]"}, "bad_arguments")]
)
def test_status_names_a_schedule_that_the_code_cannot_run(timeline, change, code):
    hourly()
    timeline.sweep()
    assert codes() == []
    Schedule.objects.update(**change)
    assert codes() == [code]
    assert "1 schedule(s)" in health.problems()[0].cause


def test_renamed_carries_a_schedule_over(timeline, settings):
    hourly()
    Schedule.objects.update(task="old")
    settings.CADENCE = {"RENAMED": {"old": "note"}}
    timeline.advance(HOUR)
    assert (labels(), codes()) == (["a"], [])


def test_a_schedule_that_cannot_be_read_holds_up_no_other_and_is_reported(timeline, caplog):
    hourly(note.s("bad"), key="bad", cron="@hourly")
    hourly(note.s("good"), key="good")
    Schedule._base_manager.filter(key="bad").update(zone="Lost/Zone")
    timeline.advance(HOUR + 2 * MINUTE)
    assert (labels(), codes()) == (["good"], ["schedule_lag"])
    assert "The schedule 'bad' cannot go on" in caplog.text


def test_a_schedule_that_waits_for_its_own_retry_is_not_reported(timeline):
    from_the_start = {"missed": "catch_up", "backoff": 10 * HOUR, "every": 100 * SECOND}
    hourly(fail.s("a"), **from_the_start)
    timeline.advance(10 * MINUTE)
    assert codes() == []
