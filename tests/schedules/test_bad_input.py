from datetime import datetime, timedelta, timezone
from zoneinfo import ZoneInfo

import pytest
from celery import signature
from celery.schedules import crontab
from hypothesis import given
from hypothesis import strategies as st

from cadence_app import InvalidCall, schedule
from cadence_app.models import Schedule
from cadence_app.schedules import timing
from tests.sample.tasks import note
from tests.schedules.support import hourly
from tests.support import DAY, HOUR, NOW

MISTAKES = [
    ({"cron": "61 * * * *"}, "minute field cannot be '61'"),
    ({"cron": "0 24 * * *"}, "hour field cannot be '24'"),
    ({"cron": "0 0 0 * *"}, "day-of-month field cannot be '0'"),
    ({"cron": "0 0 1 13 *"}, "month field cannot be '13'"),
    ({"cron": "0 0 * * FUNDAY"}, "day-of-week field cannot be 'FUNDAY'"),
    ({"cron": "60 0 0 * * *"}, "second field cannot be '60'"),
    ({"cron": "*/0 * * * *"}, "minute field"),
    ({"cron": "0 0 */20 * 1#2"}, "never meet"),
    ({"cron": "*/90 * * * *"}, "minute field has a step longer"),
    ({"cron": "0 22-2 * * *"}, "from low to high"),
    ({"cron": "0 0 12 ? * 2"}, "Quartz reads differently"),
    ({"cron": "0 9 * *"}, "five fields"),
    ({"cron": "@reboot"}, "@daily"),
    ({"cron": ""}, "five fields"),
    ({"cron": crontab()}, "cron is <crontab"),
    ({"cron": "1," * 200 + "1 * * * *"}, "at most 255"),
    ({"cron": "@daily", "zone": "Europe/Pariss"}, "zone is .* Did you mean 'Europe/Paris'"),
    ({"cron": "@daily", "zone": "../../etc/passwd"}, "zone is"),
    ({"cron": "@daily", "zone": timezone(2 * HOUR)}, "zone is"),
    ({"cron": "@daily", "every": DAY}, "either cron"),
    ({"every": None}, "either cron"),
    ({"every": 60}, r"every is 60. Give a timedelta"),
    ({"every": NOW}, "every is 0:00:00"),
    ({"every": -HOUR}, "every is negative"),
    ({"every": timedelta.max}, "past the year 9999"),
    ({"every": DAY, "zone": "Europe/Paris"}, "every is elapsed time"),
    ({"missed": "all"}, "missed is 'all'. Give 'drop' or 'latest' or 'catch_up'"),
    ({"overlap": None}, "overlap is None"),
    ({"overdue": 5}, "overdue is 5"),
    ({"expires": datetime(2030, 1, 1)}, "expires is the naive time"),  # noqa: DTZ001
    ({"attempts": 0}, "attempts is 0"),
    ({"key": None}, "key is None"),
    ({"key": "k" * 256}, "256 characters"),
    ({"signature": note.s()}, "do not fit"),
    ({"signature": note}, "where a signature belongs"),
    ({"signature": signature("nobody")}, "No task is called"),
    ({"using": "nowhere"}, "no sweep looks there"),
]


@pytest.mark.parametrize(("terms", "message"), MISTAKES, ids=[text for _, text in MISTAKES])
def test_a_mistake_is_named_and_the_stored_schedule_is_untouched(timeline, terms, message):
    hourly()
    before = list(Schedule.objects.values())
    with pytest.raises(InvalidCall, match=message):
        hourly(**terms)
    assert list(Schedule.objects.values()) == before


def test_both_policies_are_required_and_a_call_s_options_are_not_taken():
    with pytest.raises(TypeError, match="'missed' and 'overlap'"):
        schedule(note.s(1), key="k", every=HOUR)
    with pytest.raises(TypeError, match="takes no after"):
        hourly(after=HOUR)


@pytest.mark.parametrize(
    "typed",
    [
        {"cron": " 0  9,17\t* * mon-fri\r\n"},
        {"cron": "0\N{NO-BREAK SPACE}9, 17 * * Mon\N{EN DASH}Fri"},
        {"cron": "0 9,17 ? * Monday-Friday"},
        {"zone": " america/new york\n"},
        {"zone": ZoneInfo("America/New_York")},
        {"missed": "Catch-up", "overlap": "SKIP "},
    ],
)
def test_values_as_people_type_them_are_the_same_values(timeline, typed):
    clean = {"cron": "0 9,17 * * MON-FRI", "zone": "America/New_York", "missed": "catch_up"}
    hourly(**clean)
    assert hourly(**clean | typed).revision == 0


@given(st.lists(st.text("0123456789*/-,#LW?@SUN", min_size=1, max_size=5), min_size=5, max_size=6))
def test_any_expression_is_taken_or_refused_by_name(fields):
    try:
        outcome = timing.recurring(" ".join(fields), None, "UTC").zone
    except InvalidCall as error:
        outcome = str(error)[:7]
    assert outcome in ("UTC", "cron is")
