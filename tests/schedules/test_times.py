"""When occurrences fall."""

from datetime import UTC, datetime, time, timedelta
from itertools import islice, pairwise, takewhile
from zoneinfo import ZoneInfo, available_timezones

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from cadence_app import InvalidCall
from cadence_app.core import clock
from cadence_app.core.recurrence import Cron, Interval
from cadence_app.models import Schedule
from tests.sample.tasks import runs
from tests.schedules.support import START, began, due, hourly
from tests.support import DAY, HOUR, MINUTE, SECOND


def utc(*parts):
    return datetime(*parts, tzinfo=UTC)


def run_from(timeline, start, duration, **terms):
    timeline.jump(start - timeline.now)
    hourly(**terms)
    timeline.advance(duration)
    return [run.at for run in runs]


@pytest.mark.parametrize("seconds", ["", "0 "])
@pytest.mark.parametrize(
    ("cron", "day", "once"),
    [
        ("30 2 * * *", utc(2027, 3, 14), utc(2027, 3, 14, 7)),
        ("30 1 * * *", utc(2027, 11, 7), utc(2027, 11, 7, 5, 30)),
    ],
    ids=["skipped hour", "repeated hour"],
)
def test_a_daily_time_comes_once_on_a_clock_change(timeline, seconds, cron, day, once):
    assert run_from(timeline, day, DAY, cron=seconds + cron, zone="America/New_York") == [once]


def test_storing_it_in_the_repeated_hour_does_not_repeat_it(timeline):
    again = utc(2027, 11, 7, 6, 10)
    ran = run_from(timeline, again, 25 * HOUR, cron="30 1 * * *", zone="America/New_York")
    assert ran == [utc(2027, 11, 8, 6, 30)]


@pytest.mark.parametrize("start", [utc(2026, 10, 1)])
def test_an_hourly_schedule_runs_25_times_on_the_long_day(timeline, start):
    midnight = utc(2026, 11, 1, 7)
    terms = {"cron": "0 * * * *", "zone": "America/Los_Angeles"}
    ran = run_from(timeline, midnight - SECOND, 26 * HOUR, **terms)
    days = [moment.astimezone(ZoneInfo(terms["zone"])).day for moment in ran]
    assert days == [1] * 25 + [2]


def test_a_leap_day_waits_for_its_year_and_a_day_that_never_comes_is_refused(timeline):
    leap = hourly(cron="0 0 29 2 *")
    assert next(leap.occurrences(utc(2027, 1, 1))) == leap.next_at == utc(2028, 2, 29)
    timeline.advance(500 * DAY)
    assert [run.at for run in runs] == [utc(2028, 2, 29)]
    with pytest.raises(InvalidCall, match="day-of-month field cannot be '31'"):
        hourly(cron="0 0 31 2 *")


def test_every_keeps_its_beat_through_hourly_deploys(timeline):
    for _ in range(19):
        hourly(every=6 * HOUR)
        timeline.advance(HOUR)
    assert began() == [6, 12, 18]


def test_every_does_not_drift_when_runs_are_late(timeline):
    hourly()
    timeline.jump(10 * MINUTE)
    for _ in range(3):
        timeline.jump(HOUR)
        timeline.run_due()
    assert due() == [1, 2, 3]


@pytest.mark.parametrize("terms", [{"every": SECOND}, {"cron": "* * * * * *"}])
def test_occurrences_closer_than_two_sweeps_need_no_sweep(committing, terms):
    hourly(**terms)
    for _ in range(12):
        committing.jump(SECOND)
        (message,) = committing.messages
        committing.deliver(message)
    assert began(SECOND) == due(SECOND) == list(range(1, 13))


def test_the_zone_is_the_project_s_unless_it_is_given(timeline, settings):
    settings.TIME_ZONE = "Asia/Tokyo"
    assert hourly(cron="@daily").next_at == utc(2027, 1, 4, 15)
    assert hourly(cron="@daily", zone=UTC).next_at == utc(2027, 1, 5)


def test_it_works_with_naive_times(timeline, settings):
    settings.USE_TZ, settings.TIME_ZONE = False, "America/New_York"
    hourly(cron="0 9 * * *")
    timeline.advance(DAY)
    assert due() == [2]


@pytest.mark.parametrize(
    ("cron", "first_two"),
    [
        ("@hourly", [utc(2027, 1, 4, 13), utc(2027, 1, 4, 14)]),
        ("@midnight", [utc(2027, 1, 5), utc(2027, 1, 6)]),
        ("@weekly", [utc(2027, 1, 10), utc(2027, 1, 17)]),
        ("@monthly", [utc(2027, 2, 1), utc(2027, 3, 1)]),
        ("@yearly", [utc(2028, 1, 1), utc(2029, 1, 1)]),
        ("0 0 5 * FRI", [utc(2027, 1, 5), utc(2027, 1, 8)]),
        ("0 0 L * *", [utc(2027, 1, 31), utc(2027, 2, 28)]),
        ("0 0 * * SAT-SUN", [utc(2027, 1, 9), utc(2027, 1, 10)]),
        ("15,45 0 9 * * *", [utc(2027, 1, 5, 9, 0, 15), utc(2027, 1, 5, 9, 0, 45)]),
    ],
)
def test_expressions_mean_what_they_do_in_cron(timeline, cron, first_two):
    assert list(islice(hourly(cron=cron).occurrences(START), 2)) == first_two


def test_occurrences_end_at_expires_and_at_the_end_of_time(timeline):
    ending = hourly(expires=START + 3 * HOUR)
    assert list(ending.occurrences()) == [START + HOUR, START + 2 * HOUR]
    assert list(hourly(cron="@yearly").occurrences(utc(9998, 6, 1))) == [utc(9999, 1, 1)]
    with pytest.raises(InvalidCall, match="naive"):
        next(ending.occurrences(datetime(2027, 1, 1)))  # noqa: DTZ001


def _clock_changes(name):
    zone, days = ZoneInfo(name), [utc(2027, 1, 1) + n * DAY for n in range(366)]
    offsets = [day.astimezone(zone).utcoffset() for day in days]
    return [day for day, (a, b) in zip(days, pairwise(offsets), strict=False) if a != b]


ZONES = sorted(available_timezones() - {"localtime"})
#: Their clocks change at midnight, or by half an hour, or by two.
ODD = ["America/Santiago", "America/Havana", "Australia/Lord_Howe", "Antarctica/Troll"]


@st.composite
def places(draw):
    """A zone, and a moment shortly before its clocks change, if they do."""
    zone = draw(st.sampled_from(ODD) | st.sampled_from(ZONES))
    day = draw(st.sampled_from(_clock_changes(zone) or [START]))
    return zone, day + timedelta(seconds=draw(st.integers(-86_400, 86_400)))


def field(top, low=0):
    number = st.integers(low, top)
    return st.one_of(
        st.just("*"),
        st.integers(2, top).map("*/{}".format),
        st.lists(number, min_size=1, max_size=3).map(lambda each: ",".join(map(str, each))),
        st.tuples(number, number).map(lambda ends: "{}-{}".format(*sorted(ends))),
    )


days = st.sampled_from(["* * *", "* * *", "* * SUN", "1-28 * *", "* * SAT,SUN"])
expressions = st.tuples(st.just("") | field(59), field(59), field(23), days).map(" ".join)


@pytest.mark.sqlite
@settings(max_examples=300)
@given(places(), expressions)
def test_occurrences_increase_strictly_in_utc(place, cron):
    zone, after = place
    found = list(islice(Schedule(cron=cron.strip(), zone=zone).occurrences(after), 60))
    assert len(found) == 60
    assert all(a < b for a, b in pairwise([after, *found]))


@pytest.mark.sqlite
@settings(max_examples=400)
@given(
    places(), st.none() | st.integers(0, 59), st.integers(0, 59), st.integers(0, 3) | st.just(23)
)
@example(("America/Nuuk", utc(2027, 3, 27)), None, 30, 23)
def test_a_daily_time_comes_once_in_each_local_day(place, second, minute, hour):
    name, around = place
    zone, cron = ZoneInfo(name), f"{'' if second is None else second} {minute} {hour} * * *"
    first = around.astimezone(zone).date() - 2 * DAY
    wanted = [datetime.combine(first + n * DAY, time(hour, minute), zone) for n in range(6)]
    series = Schedule(cron=cron.strip(), zone=name).occurrences(wanted[0].astimezone(UTC) - HOUR)
    for day, moment in zip(wanted, series, strict=False):
        moment -= (second or 0) * SECOND
        if day.astimezone(UTC).astimezone(zone) == day:
            assert moment == day.astimezone(UTC)
        else:  # No such time: it comes as the clocks land.
            assert (moment - SECOND).astimezone(zone) < day < moment.astimezone(zone)


@pytest.mark.sqlite
@settings(max_examples=60)
@given(places(), st.sampled_from([15, 30]), st.sets(st.integers(0, 9), min_size=1, max_size=3))
@example(("Australia/Lord_Howe", utc(2027, 10, 2)), 30, {6})
@example(("Australia/Lord_Howe", utc(2027, 4, 3)), 30, {1, 9})
@example(("Pacific/Chatham", utc(2027, 9, 25)), 15, {3})
def test_a_wildcard_comes_whenever_the_local_clock_matches(place, step, hours):
    name, after = place[0], place[1].replace(minute=0, second=0)
    moments = [after + 15 * n * MINUTE for n in range(1, 200)]
    local = [(moment, moment.astimezone(ZoneInfo(name))) for moment in moments]
    wanted = [moment for moment, at in local if at.hour in hours and not at.minute % step]
    series = Schedule(cron=f"*/{step} {','.join(map(str, hours))} * * *", zone=name)
    assert list(islice(series.occurrences(after), len(wanted))) == wanted


rhythms = st.builds(Cron, expressions.map(str.strip), st.sampled_from(ODD)) | st.builds(
    Interval, st.integers(0, 10**12), st.integers(10**8, 10**11), st.integers(1, 7)
)


@pytest.mark.sqlite
@given(rhythms, st.integers(0, 40), st.floats(0, 1, exclude_max=True))
def test_the_latest_occurrence_is_found_without_walking_to_it(recurrence, count, fraction):
    walked = [recurrence.after(clock.instant(START))]
    for _ in range(count + 1):
        walked.append(recurrence.after(walked[-1]))
    now = walked[-2] + min(int((gap := walked[-1] - walked[-2]) * fraction), gap - 1)
    assert recurrence.latest(walked[0], now) == max(takewhile(lambda each: each <= now, walked))
