"""Schedules in the admin."""

import pytest

from cadence_app import InvalidCall, unschedule
from cadence_app.models import Schedule
from cadence_app.schedules import edit
from tests.admin.support import SCHEDULES, choose, confirm, doing, history, listed, page, words
from tests.sample.tasks import labels, note
from tests.schedules.support import due, hourly
from tests.support import DAY, HOUR, MINUTE, SECOND

HOURLY = {"every_0": "1", "every_1": "hours", "missed": "latest", "overlap": "skip"}
HOURLY |= {"lateness": "policy", "overdue_1": "minutes"}
CRON = HOURLY | {"every_0": "", "cron": "0 9 * * mon", "zone": "europe/paris"}


def editing(schedule):
    return f"{SCHEDULES}{schedule.pk}/edit/"


def stored():
    return list(Schedule.objects.order_by("pk").values())


def test_the_list_and_the_page_show_what_comes_next_and_what_came(viewer, timeline, small):
    schedule, weekly = hourly(), hourly(key="weekly", cron="0 9 * * MON", zone="Europe/Paris")
    weekly.pause()
    timeline.advance(2 * HOUR)

    assert "every 1 h an hour from now 2027-01-04 15:00:00" in words(viewer.get(SCHEDULES))
    assert listed(viewer, SCHEDULES, state="paused") == listed(viewer, SCHEDULES, q="week*")
    assert listed(viewer, SCHEDULES, q="weekly", source="stored") == [weekly.id]
    response = viewer.get(page(schedule))
    assert "2027-01-04 19:00:00" in words(response)
    assert all(page(call) in response.text for call in schedule.calls())
    assert viewer.get(response.context["calls_url"]).context["cl"].result_count == 2
    for number in range(4):
        hourly(key=str(number))
    assert "More than 5 schedules match" in words(viewer.get(SCHEDULES))


def test_pausing_resuming_and_ending(operator, timeline):
    schedule, paused = hourly(), hourly(note.s("b"), key="paused")
    paused.pause()
    done = confirm(operator, choose(operator, "pause", [schedule, paused], SCHEDULES))
    assert "Paused 1 schedule. Too late for 1: not active." in words(done)
    timeline.advance(3 * HOUR + MINUTE)

    confirm(operator, operator.get(doing(schedule, "resume")))
    timeline.advance(HOUR)
    confirm(operator, operator.get(doing(schedule, "end")))
    timeline.advance(DAY)
    assert due() == [4]
    assert [message for _, message in history()] == ["Paused.", "Resumed.", "Ended."]


def test_select_all_pauses_every_match(operator, small):
    schedules = [hourly(key=f"k{number}") for number in range(7)]
    hourly(key="other")
    confirmation = choose(operator, "pause", schedules[:1], f"{SCHEDULES}?q=k*", everything=True)
    assert "Paused 7 schedules." in words(confirm(operator, confirmation))
    assert Schedule.objects.get(state="active").key == "other"


def test_an_edit_can_be_previewed_and_then_takes_effect(operator, timeline):
    schedule = hourly(attempts=2)
    timeline.advance(HOUR - SECOND)  # Its first occurrence is armed.
    before = stored()
    preview = confirm(operator, operator.get(editing(schedule)), preview="", **CRON)
    assert "2027-01-18 08:00:00 UTC" in words(preview)
    assert stored() == before

    done = confirm(operator, preview, **CRON | {"lateness": "limit", "overdue_0": "1.5"})
    changes = "timing from every 1 h to 0 9 * * MON in Europe/Paris; allowed lateness from as the "
    assert history() == [(str(schedule.pk), f"Changed {changes}policies imply to 1 min 30 s.")]
    assert changes in words(done)
    timeline.advance(7 * DAY)
    assert (labels(), due(), Schedule.objects.get().max_attempts) == (["a"], [164], 2)


def test_saving_the_form_as_it_is_changes_nothing(operator, timeline):
    schedule = hourly(overdue=HOUR / 7, expires=timeline.now + DAY + SECOND / 3)
    operator.cookies["cadence_zone"] = "Asia/Tokyo"
    before, form = stored(), operator.get(editing(schedule))
    assert 'value="514.285714"' in form.text
    assert 'value="2027-01-05T21:00:00"' in form.text

    typed = {"lateness": "limit", "overdue_0": "514.285714", "overdue_1": "seconds"}
    done = confirm(operator, form, **HOURLY | typed, expires="2027-01-05T21:00")
    assert "Those are its values already." in words(done)
    assert (stored(), history()) == (before, [])


def test_a_paused_schedule_stays_paused_and_can_be_given_an_end(operator, timeline):
    schedule = hourly()
    form = operator.get(editing(schedule))
    schedule.pause()
    confirm(operator, form, **HOURLY, expires="2027-01-04T14:30")
    assert schedule.resume()
    timeline.advance(DAY)
    assert (due(), Schedule.objects.get().state) == ([1, 2], "ended")


@pytest.mark.parametrize(
    ("typed", "error"),
    [
        (CRON | {"cron": "0 25 * * *"}, "whose hour field cannot be '25'"),
        (CRON | {"zone": "Europe/Pariss"}, "Did you mean 'Europe/Paris'?"),
        (CRON | {"every_0": "1"}, "not both"),
        (HOURLY | {"every_0": "0"}, "at least 0.1 s apart"),
        (HOURLY | {"missed": "never"}, "Select a valid choice"),
        (HOURLY | {"lateness": "limit"}, "Say how late"),
        (HOURLY | {"overdue_0": "5"}, "To set a limit"),
        (HOURLY | {"expires": "2020-01-01T00:00"}, "That time has passed"),
    ],
)
def test_wrong_terms_are_explained(operator, typed, error):
    schedule = hourly()
    before = stored()
    assert error in words(confirm(operator, operator.get(editing(schedule)), **typed))
    assert stored() == before


@pytest.mark.parametrize(
    ("meanwhile", "error"),
    [
        (lambda: hourly(note.s("new")), "changed meanwhile"),
        (lambda: unschedule("k"), "has ended"),
        (lambda: Schedule.objects.update(declared_at=1), "declared in code"),
        (lambda: Schedule.objects.all().delete(), "No schedule has that id|no longer exists"),
    ],
)
def test_an_edit_never_overwrites_what_happened_meanwhile(operator, meanwhile, error):
    schedule = hourly()
    form = operator.get(editing(schedule))
    meanwhile()
    before = stored()

    assert error.split("|")[0] in words(confirm(operator, form, **CRON))
    # As if it had happened after the view's own look.
    with pytest.raises(InvalidCall, match=error):
        edit.edit(schedule, edit.revision_token(schedule), missed="drop", overlap="skip", every=DAY)
    assert stored() == before


def test_a_declared_schedule_can_only_be_paused(operator):
    schedule = hourly()
    Schedule.objects.update(declared_at=1)
    buttons = operator.get(page(schedule)).context["buttons"]
    assert [button["label"] for button in buttons] == ["Pause"]


def test_a_viewer_can_change_no_schedule_even_by_direct_post(viewer):
    active, paused = hourly(), hourly(key="paused")
    paused.pause()
    before, form = stored(), {"confirmed": 1, "seen": edit.revision_token(active), **CRON}
    for verb, schedule in [("pause", active), ("resume", paused), ("end", active)]:
        assert viewer.post(doing(schedule, verb), form).status_code == 403
        viewer.post(SCHEDULES, form | {"action": verb, "_selected_action": schedule.pk})
    assert {viewer.post(url, form).status_code for url in (editing(active), page(active))} == {403}
    assert stored() == before
