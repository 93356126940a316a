"""Cron expressions and zones as other systems write them."""

import re
from calendar import monthrange
from datetime import UTC, date, datetime, time, timedelta, timezone
from itertools import islice, product
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cadence_app import InvalidCall
from cadence_app.models import Schedule
from cadence_app.schedules import timing
from tests.support import DAY, HOUR


def read(cron="@daily", zone="UTC"):
    return timing.recurring(cron, None, zone)


def refusal(**given):
    with pytest.raises(InvalidCall) as error:
        read(**given)
    return str(error.value)


def suggested(name, message):
    return re.findall(rf"""(?:{name}="|Did you mean ')([^"']+)""", message)


@pytest.mark.parametrize(
    ("cron", "why", "right"),
    [
        ("0 12 * * ? *", "AWS", ["0 12 * * *"]),
        ("0/15 * * * ? *", "AWS", ["0/15 * * * *"]),
        ("cron(0 18 ? * 2-6 *)", "AWS", ["0 18 * * MON-FRI"]),
        ("0 9 ? * 6L *", "AWS", ["0 9 * * FRIL"]),
        ("0 9 ? * L *", "AWS", ["0 9 * * SAT"]),
        ("0 9 ? * FRI-MON *", "AWS", ["0 9 * * SUN,MON,FRI,SAT"]),
        ("0 9 1 1 ? 2031", "no year", []),
        ("0 9 1 1 * 2031", "no year", []),
        ("0 0 9 1 1 ? 2031", "no year", []),
        ("0 0 9 ? * 2 *", "Quartz", ["0 0 9 * * MON"]),
        ("0 0 15 ? * 2-6", "numbers", ["0 0 15 * * MON-FRI", "0 0 15 * * TUE-SAT"]),
        ("0 0 9 ? * 6#3", "numbers", ["0 0 9 * * FRI#3", "0 0 9 * * SAT#3"]),
        ("0 0 9 1-7 * MON", "Spring", []),
        ("H 4 * * *", "Jenkins", ["0 4 * * *"]),
        ("H/15 H(9-16)/2 * * THU", "Jenkins", ["*/15 9-16/2 * * THU"]),
        ("H H H * MON", "Jenkins", []),
        ("0 9 15W * *", "nearest weekday", []),
        ("0 0 9 L-3 * ?", "from the month's end", []),
        ("0 9 L/2 * *", "cannot be 'L/2'", []),
        ("? 9 * * *", r"minute field cannot be '\?'", []),
        ("CRON_TZ=Asia/Tokyo 0 9 * * *", "as zone", []),
        ("rate(5 minutes)", "every=timedelta", []),
        ("@every 5m", "every=timedelta", []),
    ],
)
def test_another_system_s_expression_is_refused_with_the_right_one(cron, why, right):
    message = refusal(cron=cron)
    assert re.search(why, message)
    assert suggested("cron", message) == right


@pytest.mark.parametrize(
    ("cron", "stored"),
    [
        ("0 0 9 ? * FRI#3", "0 0 9 * * FRI#3"),
        ("0 0 9 ? * FRIL", "0 0 9 * * 5L"),
        ("0 0 9 ? * 0-4", "0 0 9 * * 0-4"),
        ("0 0 9 LW * ?", "0 0 9 LW * *"),
        ("0 0 9 * * 1-5", "0 0 9 * * 1-5"),
        ("0 9 1-7 * MON", "0 9 1-7 * MON"),
    ],
)
def test_an_expression_with_one_meaning_is_taken(cron, stored):
    assert read(cron).cron == stored


NAMES = ["SUN", "MON", "TUE", "WED", "THU", "FRI", "SAT"]


@st.composite
def weekdays(draw):
    """A day-of-week field of Quartz and AWS, and the test of a date that it stands for."""
    a, b, n = draw(st.tuples(st.integers(0, 6), st.integers(0, 6), st.integers(1, 4)))
    first, last = (draw(st.sampled_from([NAMES[day], str(day + 1)])) for day in (a, b))
    span = [(a + step) % 7 for step in range((b - a) % 7 + 1)]
    forms = [
        (first, [a], None),
        (f"{first},{last}", [a, b], None),
        (f"{first}-{last}", span, None),
        (f"{first}-{last}/{n}", span[::n], None),
        (f"{first}/{n}", range(a, 7, n), None),
        (f"*/{n}", range(0, 7, n), None),
        ("L", [6], None),
        (f"{first}#{n}", [a], lambda day: (day.day + 6) // 7 == n),
        (f"{first}L", [a], lambda day: (day + 7 * DAY).month != day.month),
    ]
    text, days, also = draw(st.sampled_from(forms))
    return "?", text, lambda day: day.isoweekday() % 7 in days and (not also or also(day))


month_days = st.sampled_from(
    [
        ("*", "?", lambda day: True),
        ("3,17", "?", lambda day: day.day in (3, 17)),
        ("2/10", "?", lambda day: day.day % 10 == 2),
        ("L", "?", lambda day: day.day == monthrange(day.year, day.month)[1]),
    ]
)
minutes = st.sampled_from([("0", [0]), ("5,50", [5, 50]), ("10/20", [10, 30, 50])])
hours = st.sampled_from([("0", [0]), ("12", [12]), ("9-10", [9, 10])])
layouts = st.sampled_from(["{} *", "cron({} *)", "0 {}", "0 {} *"])


@settings(max_examples=400)
@given(layouts, minutes, hours, weekdays() | month_days)
def test_what_is_taken_or_suggested_means_what_aws_or_quartz_meant(layout, minute, hour, days):
    cron = layout.format(f"{minute[0]} {hour[0]} {days[0]} * {days[1]}")
    try:
        taken = read(cron)
    except InvalidCall as error:
        taken, *_ = [read(each) for each in suggested("cron", str(error))]
    dates = filter(days[2], (date(2027, 1, 1) + n * DAY for n in range(70)))
    meant = [
        datetime.combine(day, time(*at), UTC) for day in dates for at in product(hour[1], minute[1])
    ]
    found = Schedule(cron=taken.cron, zone="UTC").occurrences(
        datetime(2026, 12, 31, 23, tzinfo=UTC)
    )
    assert list(islice(found, len(meant))) == meant


TERMS = "* * * ? ? 0 1 7 31 2-6 6-2 */2 1/0 */90 H H/5 H(1-3) L 5L 1W MON SUN#2 FRI-SUN 2031 , é"


@settings(max_examples=500)
@given(st.lists(st.sampled_from(TERMS.split()), min_size=5, max_size=7).map(" ".join))
def test_whatever_is_stored_or_suggested_is_taken(cron):
    try:
        expressions = [read(cron).cron]
    except InvalidCall as error:
        expressions = suggested("cron", str(error))
    for each in expressions:
        assert read(read(each).cron) == read(each)


@pytest.mark.parametrize(
    ("zone", "hints"),
    [
        ("GMT+8", ["Etc/GMT-8"]),
        ("utc-05:00", ["Etc/GMT+5"]),
        ("+0800", ["Etc/GMT-8"]),
        ("UTC+5:30", []),
        ("Etc/GMT+08", []),
        (timezone(HOUR, "CET"), ["Etc/GMT-1"]),
        ("CEST", []),
        ("AEST", []),
        ("PST", []),
        ("EST", ["America/New_York", "America/Panama"]),
        ("mst", ["America/Denver", "America/Phoenix"]),
        ("Eastern Standard Time", ["America/New_York"]),
        ("W. Europe Standard Time", ["Europe/Berlin"]),
        ("new york", ["America/New_York"]),
        ("Europe/Pariss", ["Europe/Paris"]),
        ("America/Boston", []),
        ("America/Miami", []),
        ("America/London", []),
    ],
    ids=str,
)
def test_a_zone_gets_a_right_hint_or_none(zone, hints):
    message = refusal(zone=zone)
    assert message.startswith("zone is")
    assert suggested("zone", message) == [read(zone=hint).zone for hint in hints] == hints


@pytest.mark.parametrize("hours", range(-12, 15))
def test_the_zone_suggested_for_an_offset_has_that_offset(hours):
    (name,) = suggested("zone", refusal(zone=f"UTC{hours:+}"))
    assert ZoneInfo(read(zone=name).zone).utcoffset(None) == timedelta(hours=hours)


def test_a_zone_that_python_has_already_read_is_taken(settings):
    settings.TIME_ZONE = "EST"
    assert read(zone=None).zone == read(zone=ZoneInfo("EST")).zone == "EST"
