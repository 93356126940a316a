"""What becomes of each kind of row."""

from datetime import UTC, datetime
from decimal import Decimal

import pytest
from django.core.management import CommandError
from kombu.utils import json
lazy from django_celery_beat.models import IntervalSchedule, PeriodicTask

from cadence_app import cancel
from cadence_app.core import clock
from cadence_app.management.durations import duration
from cadence_app.models import DelayedCall
from tests.moving_in.support import apply, clocked, dry_run, enabled
from tests.sample import tasks
from tests.support import DAY, HOUR, MINUTE

pytestmark = [pytest.mark.beat, pytest.mark.usefixtures("timeline")]


def test_a_dry_run_says_what_it_would_do_and_writes_nothing(timeline):
    clocked("good", args='["secret"]')
    clocked("soon", MINUTE)
    clocked("off\n\x1b[2J", enabled=False)
    every = IntervalSchedule.objects.create(every=1, period="days")
    PeriodicTask.objects.create(name="daily", task="echo", interval=every)
    before = list(PeriodicTask.objects.values())

    assert dry_run().splitlines() == [
        "import  'good' of 'echo': Due 2031-07-01 10:00:00+00:00.",
        "leave   'soon' of 'echo': It is due so soon that beat may send it. "
        "Let beat do so, or see --beat-stopped.",
        "skip    'off\\n\\x1b[2J' of 'echo': It is disabled, as it also is once it has run.",
        "Clocked rows: 1 to import, 1 to leave, 1 with nothing to run.",
        "Recurring rows, which are not imported: 1.",
        "This was a dry run. Add --apply to make the changes.",
    ]
    assert dry_run("--summary").startswith("leave   'soon'")
    assert list(PeriodicTask.objects.values()) == before
    timeline.assert_not_armed()


@pytest.mark.parametrize(
    ("args", "kwargs", "expected"),
    [
        ('[1, "é"]', '{"a": [null]}', ((1, "é"), {"a": [None]})),
        ("", "", ((), {})),
        ("null", "null", ((), {})),
        ("{}", "[]", ((), {})),
        (" [1]\r\n", " ", ((1,), {})),
        (json.dumps([Decimal("1.10")]), "{}", ((Decimal("1.10"),), {})),
    ],
)
def test_the_task_gets_the_rows_arguments(timeline, args, kwargs, expected):
    clocked(args=args, kwargs=kwargs, headers="")
    assert "Clocked rows: 1 imported." in apply()
    timeline.advance(DAY)
    assert [(run.args, run.kwargs) for run in tasks.runs] == [expected]
    assert enabled() == []


@pytest.mark.parametrize(
    ("fields", "why"),
    [
        ({"args": "['secret']"}, "args are not Celery's JSON"),
        ({"kwargs": "{'secret': True}"}, "kwargs are not Celery's JSON"),
        ({"args": '[{"__type__": "decimal", "__value__": "secret"}]'}, "not Celery's JSON"),
        ({"args": '"[\\"secret\\"]"'}, "args are a JSON str"),
        ({"args": "7"}, "args are a JSON int"),
        ({"kwargs": '["secret"]'}, "kwargs are a JSON list"),
        ({"headers": "[1]"}, "headers are a JSON list"),
        ({"task": "note"}, "do not fit note"),
        ({"task": "billing.charge"}, "--remote"),
        ({"priority": 300}, "0 to 255"),
        ({"one_off": False}, "not one-off"),
        ({"after": -MINUTE}, "beat may have sent it"),
        ({"after": 6 * MINUTE}, "so soon"),
        ({"at": datetime(9999, 12, 31, tzinfo=UTC)}, "must lie between"),
        ({"total_run_count": 1}, "It has run"),
        ({"expires": datetime(2031, 7, 1, 9, 30, tzinfo=UTC)}, "expires before"),
    ],
)
def test_a_row_that_cannot_be_moved_stays_and_holds_up_no_other(timeline, fields, why):
    clocked("bad", **fields)
    clocked("good")
    output = apply()
    assert why in output
    assert "secret" not in output
    assert enabled() == ["bad"]
    assert timeline.assert_armed().key == "beat:good"


def test_a_row_with_a_recurring_schedule_too_is_left():
    clocked(interval=IntervalSchedule.objects.create(every=1, period="days"))
    assert "recurring schedule" in apply()
    assert enabled() == ["row"]


def test_routing_and_headers_reach_the_message(timeline):
    clocked("queued", queue="mail", exchange="", priority=0, headers='{"tenant": "acme"}')
    clocked("routed", exchange="orders", routing_key="order.paid")
    apply()
    timeline.jump(HOUR)
    timeline.sweep()

    sent = {each.headers["periodic_task_name"]: each for each in timeline.messages}
    assert (sent["queued"].routing_key, sent["queued"].priority) == ("mail", 0)
    assert sent["queued"].headers["tenant"] == "acme"
    assert sent["routed"].routing_key == "order.paid"
    assert json.loads(DelayedCall.objects.get(key="beat:routed").options)["exchange"] == "orders"


def test_times_and_limits(timeline):
    now = timeline.now
    clocked("starts", -DAY, start_time=now + DAY)
    clocked("started", start_time=now - DAY)
    clocked("expires", expires=now + DAY, expire_seconds=1)
    clocked("strict", expire_seconds=60)
    clocked("lax", expire_seconds=86_400)
    apply("--overdue", "10 minutes", "--attempts", "3")

    columns = ("due_at", "overdue", "expires_at", "max_attempts")
    assert {key: rest for key, *rest in DelayedCall.objects.values_list("key", *columns)} == {
        "beat:starts": [now + DAY, 10 * MINUTE, None, 3],
        "beat:started": [now + HOUR, 10 * MINUTE, None, 3],
        "beat:expires": [now + HOUR, 10 * MINUTE, now + DAY, 3],
        "beat:strict": [now + HOUR, MINUTE, None, 3],
        "beat:lax": [now + HOUR, 10 * MINUTE, None, 3],
    }


def test_as_under_beat_a_task_that_raises_is_not_repeated(timeline):
    clocked(task="fail", args='["x"]')
    apply()
    timeline.advance(DAY)
    assert timeline.assert_failed(tasks.fail).attempt == 1


def test_with_beat_stopped_overdue_decides_about_due_rows(timeline):
    clocked("recent", -MINUTE)
    clocked("old", -DAY)
    assert apply("--beat-stopped", "--overdue=1h").count("the call is dropped") == 1
    timeline.run_due()
    timeline.assert_ran(key="beat:recent")
    timeline.assert_dropped(key="beat:old")


def test_tasks_can_be_chosen_renamed_and_remote(timeline, settings):
    settings.CADENCE = {"RENAMED": {"billing.old": "echo"}}
    clocked("remote", task="billing.charge", args="[7]", queue="billing")
    clocked("renamed", task="billing.old")
    clocked("other")
    apply("--task=billing.*", "--remote=billing.ch*")
    assert enabled() == ["other"]
    assert cancel(key="beat:renamed")
    timeline.advance(DAY)
    assert [(m.task, m.body[0], m.routing_key) for m in timeline.messages] == [
        ("billing.charge", [7], "billing")
    ]


class TestWithoutUseTZ:
    @pytest.fixture(autouse=True)
    def _naive(self, timeline, settings):
        settings.USE_TZ, settings.TIME_ZONE = False, "Europe/Paris"

    @pytest.mark.parametrize(("zone", "hour"), [("Europe/Paris", 13), ("utc", 15)])
    def test_the_operator_says_what_the_times_mean(self, timeline, zone, hour):
        clocked(at=datetime.fromisoformat("2031-07-01 15:00"))
        with pytest.raises(CommandError, match="--zone Europe/Paris"):
            apply()
        apply("--zone", zone)
        timeline.assert_armed(at=timeline.now.replace(hour=hour))

    def test_the_margin_follows_beats_reading_and_not_the_operators(self, settings):
        settings.TIME_ZONE = "America/New_York"
        clocked("near", at=datetime.fromisoformat("2031-07-01 05:10"))
        clocked("far", at=datetime.fromisoformat("2031-07-01 05:12"))
        apply("--zone=America/New_York")
        assert enabled() == ["near"]

    @pytest.mark.parametrize("aware", [True, False])
    def test_start_time_under_either_tz_aware(self, timeline, settings, aware):
        settings.TIME_ZONE, settings.DJANGO_CELERY_BEAT_TZ_AWARE = "UTC", aware
        clocked(start_time=datetime.fromisoformat("2031-07-02 09:00"))
        assert ("Beat could not send it" in apply()) == aware
        timeline.assert_armed(after=DAY)


@pytest.mark.parametrize(
    ("text", "seconds"),
    [("90s", 90), ("1h30m", 5400), ("2 Days", 172_800), ("1.5 hr", 5400), ("1 min, 5 secs", 65)],
)
def test_durations_as_people_type_them(text, seconds):
    assert duration(text) == seconds * clock.SECOND


@pytest.mark.parametrize(
    ("option", "advice"),
    [
        ("--overdue=600", "such as 90s"),
        ("--overdue=1 month", "Or give none"),
        ("--overdue=-5m", "not a duration"),
        ("--margin=0s", "2s or more"),
        ("--attempts=0", "Give 1 to"),
        ("--zone=UTC", "Leave out --zone"),
    ],
)
def test_a_bad_option_is_explained(option, advice):
    with pytest.raises(CommandError, match=advice):
        apply(option)
