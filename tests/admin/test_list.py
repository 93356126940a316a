"""The list of calls."""

from types import SimpleNamespace

import pytest
from django.utils import timezone

from cadence_app import cancel, health
from cadence_app.admin.filters import SampledFilter
from cadence_app.models import DelayedCall
from orders import shop
from tests.admin.support import LIST, SCRIPT, arm_many, failed, listed, page, words
from tests.sample.tasks import echo, note
from tests.support import DAY, HOUR, MINUTE, NOW, SECOND, arm


def ids(*calls):
    return [call.id for call in calls]


def test_the_newest_call_is_listed_first(viewer):
    calls = [arm(note.s(n)) for n in range(3)]
    assert listed(viewer) == ids(*reversed(calls))


def test_pending_calls_of_all_regions_are_paged_soonest_first(viewer):
    calls = [arm(note.s(n), (60 - n) * HOUR) for n in range(60)]
    DelayedCall.objects.filter(pk__in=ids(*calls[::3])).update(region=4)

    pages = listed(viewer, state="pending") + listed(viewer, state="pending", p=2)
    assert pages == listed(viewer, state="pending", all="") == ids(*reversed(calls))
    assert listed(viewer, state="pending", region=4) == ids(*calls[::3])[::-1]
    assert listed(viewer, region=4) == ids(*calls[::3])[::-1]
    assert 'href="?region=4"' in viewer.get(LIST).text


def test_finished_calls_are_listed_by_when_they_finished(viewer, timeline):
    slow, quick = arm(note.s(1), 2 * HOUR), arm(note.s(2), HOUR)
    timeline.advance(2 * HOUR)
    assert listed(viewer, state="done") == ids(slow, quick)


def test_filters_narrow_by_state_task_queue_and_error(viewer, timeline):
    plain, mail, cancelled = arm(note.s(0)), arm(echo.s().set(queue="mail")), arm(note.s(0))
    cancel(cancelled.id)
    broken = failed(timeline)

    assert listed(viewer, state="cancelled") == ids(cancelled)
    assert listed(viewer, state="failed") == listed(viewer, error="ValueError") == ids(broken)
    assert listed(viewer, task="echo") == listed(viewer, queue="mail") == ids(mail)
    assert listed(viewer, state="pending", task="note") == ids(plain)
    assert listed(viewer, state="asleep") == listed(viewer, error="Value") == []
    assert 'href="?queue=mail"' in viewer.get(LIST).text


def test_the_due_filter_looks_both_ways(viewer, timeline):
    done = arm(note.s(0), NOW)
    timeline.advance(2 * HOUR)
    sent = arm(note.s(0), SECOND)
    timeline.sweep()
    late, soon, tomorrow, far = (arm(note.s(0), t) for t in (-MINUTE, MINUTE, DAY, 30 * DAY))
    cancel((cancelled := arm(note.s(0), MINUTE)).id)

    assert listed(viewer, due="late") == listed(viewer, due="past-hour") == ids(late)
    assert set(listed(viewer, due="next-hour")) == set(ids(sent, soon))
    assert listed(viewer, due="next-day", state="pending") == ids(soon, tomorrow)
    assert listed(viewer, due="next-hour", state="cancelled") == ids(cancelled)
    assert listed(viewer, due="later") == ids(far)
    assert listed(viewer, due="past-day") == ids(late, done)


def test_a_task_too_old_to_be_offered_can_still_be_named(viewer, monkeypatch):
    monkeypatch.setattr(SampledFilter, "sample", 2)
    old = arm(echo.s())
    arm_many(2)

    assert "?task=echo" not in viewer.get(LIST).text
    assert listed(viewer, task="echo") == ids(old)


def test_search_finds_an_id_a_key_an_owner_or_a_prefix(viewer):
    keyed, longer = arm(note.s(0), key="user 7"), arm(note.s(0), key="user 70")
    customer = shop.sign_up("a@example.com")
    owned = customer.delays.get("follow-up")

    assert listed(viewer, q=" user 7") == listed(viewer, q=f" {keyed.id} ") == ids(keyed)
    assert listed(viewer, q=f"orders.customer:{customer.pk}") == ids(owned)
    assert listed(viewer, q="orders.customer:*") == ids(owned)
    assert listed(viewer, q="user 7*") == ids(keyed, longer)
    assert listed(viewer, q="user") == listed(viewer, q="USER 7") == listed(viewer, q="%*") == []
    assert listed(viewer, q="user 7", state="done") == []


@pytest.mark.parametrize("use_tz", [True, False])
def test_times_are_relative_and_in_the_viewers_zone(viewer, settings, use_tz):
    call = arm(note.s(0), 2 * HOUR)
    settings.USE_TZ, settings.TIME_ZONE = use_tz, "Asia/Tokyo"

    def shown(text):
        for url in (LIST, page(call)):
            assert f"2 hours from now {text}" in words(viewer.get(url)), url

    shown("2027-01-04 23:00:00 JST")
    viewer.cookies["cadence_zone"] = "../nowhere"
    shown("2027-01-04 23:00:00 JST")
    viewer.cookies["cadence_zone"] = "America/New_York"
    shown("2027-01-04 09:00:00 EST")
    with timezone.override("Europe/Paris"):
        shown("2027-01-04 15:00:00 CET")


ODD = [
    *("?q=%00", "?q=*", "?task=%00", "?task=", "?p=999", "?p=-1", "?o=3", "?_facets=1"),
    *("?region=x", "?region=99999999999999999999", "?due=x", "?due=1..", "?due=9..1"),
    *("?due=0..99999999999999999999", "?schedule=x", "?error=(", "?_popup=1&_to_field=id"),
    *("nonsense/change/", "0" * 32 + "/change/", "?state=running&due=late", "?thorough=1"),
]


def test_an_odd_address_gives_a_page(viewer):
    arm(note.s(0), 7000 * 365 * DAY)
    assert [q for q in ODD if viewer.get(LIST + q, follow=True).status_code != 200] == []


def test_a_capped_count_is_not_passed_off_as_the_total(operator, small):
    arm_many(5)
    assert "More than" not in words(operator.get(LIST))

    arm_many(1)
    text = words(operator.get(LIST))
    assert "More than 5 calls match" in text
    assert "Select every match, listed or not" in text


def test_a_filter_that_looked_at_only_some_calls_says_so_and_can_look_at_all(viewer, small):
    old = arm(echo.s())
    arm_many(5)

    response = viewer.get(LIST, {"task": "echo"})
    assert response.context["cl"].result_list == []
    assert "only 5 calls were looked through, newest first" in words(response)
    assert 'href="?task=echo&amp;thorough=1"' in response.text
    assert listed(viewer, task="echo", thorough=1) == ids(old)


def test_an_old_failure_is_found_behind_any_number_of_successes(viewer, timeline, small):
    call = failed(timeline)
    arm_many(9)
    timeline.advance(HOUR)
    assert (
        listed(viewer, state="failed") == listed(viewer, state="failed", task="fail") == [call.id]
    )


def test_calls_that_were_due_are_found_behind_any_number_of_pending_ones(viewer, timeline, small):
    call = failed(timeline)
    arm_many(9)
    assert listed(viewer, due="past-hour") == [call.id]


def test_a_problem_is_shown_as_text_with_its_fix(viewer, monkeypatch):
    problem = SimpleNamespace(code="odd", cause=f"Task {SCRIPT} is gone.", fix="Bring it back.")
    monkeypatch.setattr(health, "problems", lambda: [problem])
    assert f"Task {SCRIPT} is gone. Fix: Bring it back." in words(viewer.get(LIST))


def test_the_list_says_so_until_a_sweep_runs(viewer, timeline):
    arm(note.s(0), DAY)
    assert "Start Celery beat" in words(viewer.get(LIST))
    timeline.sweep()
    assert "errornote" not in viewer.get(LIST).text


@pytest.mark.parametrize(
    ("active", "shown"), [("Asia/Tokyo", "Asia/Tokyo"), ("UTC", "Europe/Paris")]
)
def test_an_activated_zone_wins_unless_it_is_the_sites(viewer, settings, active, shown):
    settings.TIME_ZONE = "UTC"
    viewer.cookies["cadence_zone"] = "Europe/Paris"
    with timezone.override(active):
        assert str(viewer.get(LIST).context["zone"]) == shown
