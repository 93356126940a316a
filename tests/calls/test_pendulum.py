"""pendulum's times and spans mean what the standard library's do."""

from datetime import UTC, datetime

import pendulum
import pytest

from cadence_app import Delay, delay, delay_many, reschedule, schedule
from cadence_app.models import DelayedCall
from cadence_app.testing import Timeline
from tests.sample.tasks import note, runs
from tests.support import DAY, HOUR, MINUTE, SECOND, arm, row

NOON = datetime(2031, 3, 3, 11, 0, 0, 7, tzinfo=UTC)
PARIS = pendulum.datetime(2031, 3, 3, 12, 0, 0, 7, tz="Europe/Paris")


@pytest.fixture
def start():
    return NOON - DAY


def test_every_argument_of_a_call(timeline):
    spans = dict.fromkeys(["overdue", "backoff"], pendulum.duration(minutes=1))
    call = row(
        delay(
            note.s("a"),
            at=PARIS,
            expires=PARIS.add(hours=1),
            key="k",
            max_wait=pendulum.duration(weeks=1),
            **spans,
        )
    )
    assert (call.due_at, call.expires_at) == (NOON, NOON + HOUR)
    assert (call.overdue, call.backoff, call.max_wait) == (MINUTE, MINUTE, 7 * DAY)


@pytest.mark.parametrize(
    ("span", "plain"),
    [
        (pendulum.duration(days=1, microseconds=3), DAY + SECOND / 1_000_000 * 3),
        (pendulum.duration(hours=-1), -HOUR),
        (PARIS.add(hours=2) - PARIS, 2 * HOUR),
    ],
)
def test_spans(timeline, span, plain):
    call = arm(note.s("a"), span)
    assert row(call).due_at == timeline.now + plain
    delay_many([Delay(note.s("b"), after=span, overdue=None)])
    assert reschedule(call.id, after=span)
    assert DelayedCall.objects.filter(due_at=timeline.now + plain).count() == 2


def test_the_repeated_hour(timeline):
    late = pendulum.datetime(2031, 10, 26, 2, 30, tz="Europe/Paris", fold=1)
    call = delay(note.s("a"), at=late, overdue=None)
    assert row(call).due_at == datetime(2031, 10, 26, 1, 30, tzinfo=UTC)


def test_filters_and_querysets(timeline):
    arm(note.s("a"), overdue=MINUTE)
    assert (
        DelayedCall.objects.filter(overdue=pendulum.duration(minutes=1)).reschedule(at=PARIS) == 1
    )
    assert DelayedCall.objects.get(due_at=PARIS).due_at == NOON


def test_schedules_settings_and_timelines(db, settings):
    settings.CADENCE = {
        "DISCRETENESS": pendulum.duration(seconds=2),
        "LEASE": pendulum.duration(minutes=1),
    }
    policies = {"missed": "drop", "overlap": "skip"}
    with Timeline(PARIS) as timeline:
        every = pendulum.duration(hours=1)
        hourly = schedule(note.s("a"), key="a", every=every, expires=PARIS.add(days=1), **policies)
        daily = schedule(note.s("b"), key="b", cron="0 9 * * *", zone=PARIS.timezone, **policies)
        assert (next(hourly.occurrences(PARIS)), daily.zone) == (NOON + HOUR, "Europe/Paris")
        timeline.advance(every)
        timeline.advance_to(PARIS.add(hours=2))
        timeline.assert_ran(note, at=PARIS.add(hours=2))
    assert [run.at for run in runs] == [NOON + HOUR, NOON + 2 * HOUR]
