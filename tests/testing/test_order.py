"""A project's test moves the clock, in a real TestCase with no broker."""

from datetime import UTC, datetime, timedelta
from unittest import mock

import pytest
from django.db import connection
from django.test import TestCase
from django.test.utils import CaptureQueriesContext
from kombu import Connection

from cadence_app import Delay, adelay, delay_many, periodic, pulse, schedule
from cadence_app.dispatch.scheduler import declared
from cadence_app.models import DelayedCall, Schedule
from cadence_app.testing import Timeline, TimelineMixin, TimelineTestCase
from tests.sample import tasks
from tests.support import DAY, HOUR, MINUTE, MONGODB, NOW, SECOND, arm

START = datetime(2031, 3, 3, 9, 0, 30, tzinfo=UTC)
POLICY = {"missed": "latest", "overlap": "skip"}


def minutes():
    return [(run.label, (run.at - START) / MINUTE) for run in tasks.runs]


class TestAnHourPasses(TestCase):
    def test_calls_retries_chains_and_schedules_run_in_due_order(self):
        self.enterContext(mock.patch.object(Connection, "connect", side_effect=AssertionError))
        self.enterContext(mock.patch.object(Connection, "channel", side_effect=AssertionError))
        tasks.actions["first"] = lambda _: arm(tasks.act.s("second"), 12 * MINUTE)
        tasks.actions["second"] = lambda _: arm(tasks.note.s("third"), NOW)
        tasks.actions["retry"] = lambda task: task.request.retries or task.retry(countdown=1500)
        periodic(cron="20 * * * *", args=["declared"], **POLICY)(tasks.note)

        with Timeline(START) as timeline:
            arm(tasks.note.s("too late"), HOUR + timedelta.resolution)
            arm(tasks.note.s("last"), HOUR)
            arm(tasks.batch.s("batched"), 41 * MINUTE)
            arm(tasks.act.s("retry"), 10 * MINUTE)
            arm(tasks.act.s("first"), 5 * MINUTE)
            schedule(tasks.note.s("stored"), key="stored", cron="15,45 * * * *", **POLICY)
            timeline.advance(hours=1)

        assert minutes() == [
            ("first", 5),
            ("retry", 10),
            ("stored", 14.5),
            ("second", 17),
            ("third", 17),
            ("declared", 19.5),
            ("retry", 35),
            ("batched", 41),
            ("stored", 44.5),
            ("last", 60),
        ]

    def test_a_backlog_runs_in_due_order_and_then_in_the_order_of_arming(self):
        with Timeline(START) as timeline:
            for minute in (3, 1, 4, 2):
                arm(tasks.note.s(minute).set(queue=f"q{minute % 2}"), minute * MINUTE)
            for label in "abcdef":
                arm(tasks.note.s(label).set(queue=f"q{ord(label) % 2}"), 5 * MINUTE)
            timeline.jump(hours=1)
            timeline.run_due()
        assert tasks.labels() == [1, 2, 3, 4, *"abcdef"]


class TestTheMixin(TimelineMixin, TestCase):
    timeline_start = START

    def setUp(self):
        self.call = arm(tasks.note.s("set up"))

    def test_the_clock_is_stopped_before_set_up(self):
        assert self.timeline.assert_armed(tasks.note, at=START + HOUR) == self.call
        self.timeline.advance_to(START + HOUR)
        self.timeline.assert_ran(tasks.note, at=START + HOUR)


class TestAsync(TimelineTestCase):
    async def test_it_has_the_same_timeline(self):
        await adelay(tasks.note.s("async"), after=HOUR, overdue=None)
        await self.timeline.aassert_armed(tasks.note.s("async"), after=HOUR)
        await self.timeline.aadvance(hours=2)
        await self.timeline.aassert_ran(tasks.note, at=self.timeline.now - HOUR)
        with pytest.raises(AssertionError, match="Expected 1 armed call"):
            await self.timeline.aassert_armed(tasks.note)


@pytest.mark.parametrize(
    ("which", "count"), [(True, {"note", "sliced"}), (False, set()), (["note"], {"note"})]
)
def test_declared_schedules_can_be_left_out(db, which, count):
    periodic(every=MINUTE, args=["tick"], **POLICY)(tasks.note)
    pulse(cycle=2 * MINUTE, intervals=2)(tasks.sliced)
    with Timeline(START, declared=which) as timeline:
        timeline.advance(minutes=3)
    assert set(DelayedCall.objects.values_list("task", flat=True)) == count
    assert Schedule.objects.count() == len(count)
    assert len(declared.declarations) == 2


def test_a_task_with_no_declaration_cannot_be_chosen():
    with pytest.raises(ValueError, match="No @periodic or @pulse is declared on note"):
        Timeline(declared=[tasks.note]).__enter__()
    with pytest.raises(TypeError, match="a list of tasks"):
        Timeline(declared=tasks.note).__enter__()


def test_a_timeline_that_is_not_open_does_not_reach_the_broker():
    with pytest.raises(RuntimeError, match="not open"):
        Timeline().advance(hours=1)


def test_calls_that_were_pruned_on_the_way_still_count(timeline):
    schedule(tasks.note.s("daily"), key="daily", every=DAY, **POLICY)
    timeline.advance(40 * DAY + SECOND)
    assert DelayedCall.objects.count() < 35
    timeline.assert_ran(tasks.note, times=len(tasks.runs))
    assert len(tasks.runs) >= 40


def test_the_cost_of_advancing_follows_the_calls_and_not_the_time(timeline):
    def queries(gap):
        delay_many(Delay(tasks.note.s(n), after=n * gap, overdue=None) for n in range(1, 51))
        with CaptureQueriesContext(connection) as captured:
            timeline.advance(51 * gap)
        return len(captured)

    close, far = queries(MINUTE), queries(10 * HOUR)
    assert len(tasks.runs) == 100
    assert far <= close + 10
    assert close < 50 * (30 if MONGODB or connection.vendor == "mysql" else 10)
