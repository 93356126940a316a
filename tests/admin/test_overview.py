"""The overview."""

import html
from datetime import UTC, datetime

import pytest

from cadence_app import cancel
from cadence_app.admin import overview
from tests.admin.support import OVERVIEW, arm_many, failed, words
from tests.sample.tasks import act, actions, note
from tests.support import DAY, HOUR, MINUTE, NOW, SECOND, arm, raises


def figures(response):
    return {
        tile["state"]: tile["figure"] for tile in response.context["tiles"] if not tile["empty"]
    }


def bars(response, name):
    return {
        n: each["bar"] for n, each in enumerate(response.context[name]["bars"]) if each["outer"]
    }


def behind(client, url):
    return client.get(html.unescape(url)).context["cl"].result_count


def test_it_gives_health_with_its_cause_and_fix_and_the_lag(viewer, timeline):
    arm_many(2, after=NOW)
    timeline.jump(90 * SECOND)
    text = words(viewer.get(OVERVIEW))
    assert "No sweep has run yet" in text
    assert "Fix: Start Celery beat" in text
    assert "Health 1 problem Lag 1 min 30 s Late and waiting 2 calls Last sweep never" in text

    timeline.run_due()
    assert "Health healthy Lag 0 s" in words(viewer.get(OVERVIEW))
    assert OVERVIEW in viewer.get("/admin/cadence_app/").text


def test_counts_say_when_they_stopped_and_can_be_made_exact(viewer, timeline, small):
    failed(timeline)
    cancel(arm(note.s(0)).id)
    assert figures(viewer.get(OVERVIEW)) == {"failed": "1", "cancelled": "1"}
    assert "at least" not in words(viewer.get(OVERVIEW))

    arm_many(7)
    arm_many(8, after=DAY)
    timeline.advance(HOUR)
    response = viewer.get(OVERVIEW)
    assert figures(response) == {"pending": "5+", "done": "5+", "failed": "1"}
    assert bars(response, "days")[1].capped
    assert "at least" in words(response)
    exact = viewer.get(response.context["exact_url"])
    assert figures(exact) == {"pending": "8", "done": "7", "failed": "1", "cancelled": "1"}
    assert bars(exact, "days")[1].value == 8


@pytest.mark.parametrize("use_tz", [True, False])
def test_what_is_due_is_charted_by_the_viewers_hours_and_days(viewer, settings, use_tz):
    settings.USE_TZ = use_tz
    viewer.cookies["cadence_zone"] = "Asia/Kolkata"  # It is 17:30 there.
    for count, after in [(1, 29 * MINUTE), (2, 30 * MINUTE), (3, 7 * HOUR), (4, 9 * DAY)]:
        arm_many(count, after=after)

    response = viewer.get(OVERVIEW)
    hours, days = bars(response, "hours"), bars(response, "days")
    assert {n: bar.value for n, bar in hours.items()} == {0: 1, 1: 2, 7: 3}
    assert {n: bar.value for n, bar in days.items()} == {0: 3, 1: 3}
    assert [behind(viewer, bar.url) for bar in hours.values()] == [1, 2, 3]


@pytest.mark.parametrize("start", [datetime(2027, 3, 27, 12, tzinfo=UTC)])
def test_a_day_on_which_the_clocks_change_is_one_bar(viewer):
    viewer.cookies["cadence_zone"] = "Europe/Paris"
    for hours in (11, 33.9, 34):
        arm(note.s(0), hours * HOUR)
    assert {n: bar.value for n, bar in bars(viewer.get(OVERVIEW), "days").items()} == {1: 2, 2: 1}


def test_lateness_is_charted_by_the_hour(viewer, timeline):
    for seconds in (1, 8, 9):
        arm(note.s(0), seconds * SECOND)
    cancel(arm(note.s(0)).id)
    timeline.jump(10 * SECOND)
    timeline.advance(2 * HOUR)

    [(place, bar)] = bars(viewer.get(OVERVIEW), "lateness").items()
    assert place == 21
    assert bar.title.endswith("12:00:00 UTC: median 2 s, 95% within 9 s, of 3 calls")


def test_failures_are_grouped_by_task_and_error(viewer, timeline, monkeypatch):
    actions.update(key=raises(KeyError("x")), bare=raises(KeyError()), os=raises(OSError("x")))
    for label in ("key", "key", "bare", "os"):
        arm(act.s(label), NOW, attempts=1)
    arm(note.s(0), -HOUR, overdue=MINUTE)
    failed(timeline, "a"), failed(timeline, "b")

    groups = viewer.get(OVERVIEW).context["failures"]
    assert [(g["task"], g["error"], g["count"], behind(viewer, g["url"])) for g in groups] == [
        ("act", "KeyError", "3", 3),
        ("fail", "ValueError", "2", 2),
        ("act", "OSError", "1", 1),
        ("note", "Too late to start", "1", 1),
    ]
    monkeypatch.setattr(overview, "FAILURE_SAMPLE", 4)
    assert "Of the latest 4 in each state." in words(viewer.get(OVERVIEW))
