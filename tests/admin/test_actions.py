"""Cancelling, running, rescheduling and replaying."""

import pytest
from django.db.models.signals import post_init
from django.test import Client

from cadence_app import InvalidCall
from cadence_app.models import DelayedCall
from tests.admin.support import (
    LIST,
    OVERVIEW,
    VERBS,
    arm_many,
    choose,
    confirm,
    doing,
    failed,
    history,
    page,
    words,
)
from tests.sample.tasks import echo, fail, labels, note
from tests.schedules.support import hourly
from tests.support import DAY, HOUR, MINUTE, NOW, SECOND, arm, row, start_and_die, state, states

TWO_DAYS = {"after_0": "2", "after_1": "days"}


def everything():
    return list(DelayedCall.objects.order_by("pk").values())


def test_nothing_changes_until_it_is_confirmed(operator):
    call, other = arm(note.s("a")), arm(note.s("b"))
    confirmation = choose(operator, "cancel", [call])
    assert "Cancel 1 call?" in words(confirmation)
    assert operator.get(doing(other, "cancel"), {"confirmed": 1}).status_code == 200
    assert (states(), history()) == ({"pending": 2}, [])

    assert "Cancelled 1 call." in words(confirm(operator, confirmation))
    assert (state(call), state(other)) == ("cancelled", "pending")
    assert history() == [(str(call.id), "Cancelled.")]


def test_calls_that_start_before_the_confirmation_are_too_late(operator, timeline):
    done, running, waiting = (arm(note.s(n), n * MINUTE) for n in (1, 2, 60))
    confirmation = choose(operator, "cancel", [done, running, waiting])
    timeline.advance(MINUTE)
    timeline.jump(MINUTE)
    timeline.sweep()
    start_and_die(timeline, timeline.messages[0])

    text = words(confirm(operator, confirmation))
    assert "Cancelled 1 call. Too late for 2: already started or finished. 1 running will" in text
    assert row(running).halted
    assert history() == [
        (str(waiting.id), "Cancelled."),
        (str(running.id), "Cancelled while running: no retry."),
    ]


def test_a_call_that_left_the_filter_is_still_the_one_that_was_shown(operator, timeline):
    call = arm(note.s("a"), SECOND)
    confirmation = choose(operator, "cancel", [call], f"{LIST}?state=pending", everything=True)
    arm(note.s("unseen"))
    timeline.sweep()
    assert state(call) == "sent"

    confirm(operator, confirmation)
    assert states() == {"cancelled": 1, "pending": 1}
    assert state(call) == "cancelled"


def test_run_now_starts_it(operator, timeline):
    call = arm(note.s("a"), DAY)
    assert "Made 1 call due now." in words(confirm(operator, operator.get(doing(call, "run"))))
    timeline.run_due()
    assert labels() == ["a"]


def test_replay_leaves_out_what_cannot_be_replayed(operator, timeline):
    older = failed(timeline, "older", key="k")
    timeline.advance(SECOND)
    newer, waiting = failed(timeline, "newer", key="k"), arm(note.s("a"))

    confirmation = choose(operator, "replay", [older, newer, waiting])
    assert "Too late for 2 of those below" in words(confirmation)
    assert "Replayed 1 call. Too late for 2" in words(confirm(operator, confirmation))
    timeline.run_due()
    assert labels() == ["older", "newer", "newer"]


@pytest.mark.parametrize("use_tz", [True, False])
def test_a_new_time_is_read_in_the_viewers_zone(operator, timeline, settings, use_tz):
    call, settings.USE_TZ = arm(note.s("a")), use_tz
    operator.cookies["cadence_zone"] = "Europe/Paris"
    form = operator.get(doing(call, "reschedule"))

    for twice_or_never in ("2027-10-31T02:30", "2027-03-28T02:30"):
        assert (
            "Europe/Paris"
            in confirm(operator, form, at=twice_or_never).context["form"].errors["at"][0]
        )
    done = confirm(operator, form, at="2027-01-05T13:00")
    assert "Rescheduled 1 call to 2027-01-05 13:00:00 CET." in words(done)
    assert row(call).due_at == timeline.now + DAY
    assert "staff, in the admin Rescheduled to 2027-01-05 13:00:00 CET." in words(done)


@pytest.mark.parametrize(
    ("typed", "error"),
    [
        ({"after_1": "days"}, "Give either"),
        (TWO_DAYS | {"at": "2030-01-01T00:00"}, "Give either"),
        ({"at": "2020-01-01T00:00"}, "That time has passed"),
        ({"at": "soon"}, "Enter a valid date"),
        ({"after_0": "-1", "after_1": "days"}, "greater than or equal to 0"),
        ({"after_0": "9999999", "after_1": "days"}, "between the years"),
        ({"after_0": "1"}, "Choose a unit"),
    ],
)
def test_a_wrong_time_is_explained(operator, typed, error):
    call = arm(note.s("a"))
    assert error in words(confirm(operator, choose(operator, "reschedule", [call]), **typed))
    assert row(call).due_at == call.due_at


def test_select_all_keeps_to_the_filter_and_to_what_existed(operator, timeline, small):
    early = arm(note.s("early"), MINUTE)
    arm_many(8)
    other = arm(echo.s())
    confirmation = choose(operator, "cancel", [early], f"{LIST}?task=note", everything=True)
    assert "Cancel 9 calls?" in words(confirmation)
    timeline.advance(MINUTE)
    newer = arm(note.s("newer"))

    assert "Cancelled 8 calls. Too late for 1" in words(confirm(operator, confirmation))
    assert {call.id for call in DelayedCall.objects.waiting()} == {other.id, newer.id}
    [(subject, message)] = history()
    assert (subject, message.endswith("Selected by task: note.")) == (None, True)
    assert message in words(operator.get(OVERVIEW))
    assert "Cancelled 8 calls" in words(operator.get("/admin/"))


def test_select_all_keeps_the_stretch_of_time_that_was_shown(operator, timeline, small):
    arm_many(4, after=50 * MINUTE)
    beyond = arm(note.s("a"), 70 * MINUTE)
    confirmation = choose(operator, "reschedule", [beyond], f"{LIST}?due=next-hour", True)
    timeline.advance(20 * MINUTE)

    mistaken = confirm(operator, confirmation, after_0="x")
    assert "Rescheduled 4 calls to" in words(confirm(operator, mistaken, **TWO_DAYS))
    assert row(beyond).due_at == beyond.due_at
    assert DelayedCall.objects.filter(due_at=timeline.now + 2 * DAY).count() == 4


@pytest.mark.parametrize("verb", VERBS)
def test_select_all_makes_no_object_for_each_call(operator, timeline, small, verb):
    arm_many(60, fail, NOW if verb == "replay" else HOUR, attempts=1)
    timeline.run_due()
    one, loaded = DelayedCall.objects.first(), []

    def count(**_):
        loaded.append(1)

    post_init.connect(count, sender=DelayedCall)
    try:
        done = confirm(operator, choose(operator, verb, [one], everything=True), **TWO_DAYS)
    finally:
        post_init.disconnect(count, sender=DelayedCall)
    assert " 60 calls" in str(*done.context["messages"])
    assert 0 < len(loaded) < 40


@pytest.mark.parametrize("verb", VERBS)
@pytest.mark.parametrize("has", ["view only", "all the others", "no view"])
def test_each_action_needs_its_permission_even_by_direct_post(staff, timeline, small, verb, has):
    others = ["view", "inspect", *(each for each in VERBS if each != verb)]
    client = staff(*{"view only": ["view"], "all the others": others, "no view": [verb]}[has])
    call = failed(timeline) if verb == "replay" else arm(note.s("a"))
    before = everything()
    form = {"action": verb, "_selected_action": call.id, "confirmed": 1, "counted": 1, **TWO_DAYS}

    def post():
        client.post(LIST, form)
        client.post(LIST, form | {"index": 0, "select_across": 1})
        return client.post(doing(call, verb), form).status_code

    assert f'value="{verb}"' not in client.get(LIST).text
    assert doing(call, verb) not in client.get(page(call)).text
    assert (post(), everything(), history()) == (403, before, [])
    staff("view", verb)
    assert post() == 302
    assert everything() != before


def test_an_action_needs_the_csrf_token(operator):
    call, client = arm(note.s("a")), Client(enforce_csrf_checks=True)
    client.cookies = operator.cookies
    assert client.post(doing(call, "cancel"), {"confirmed": 1}).status_code == 403


def test_an_action_leads_back_only_to_this_site(operator):
    call = arm(note.s("a"))
    for given, led_to in [
        (LIST, LIST),
        ("//example.com/", page(call)),
        ("javascript:", page(call)),
    ]:
        assert operator.post(f"{doing(call, 'run')}?next={given}", {"confirmed": 1}).url == led_to


def test_a_selection_that_is_no_id_is_a_bad_request(operator):
    form = {"action": "cancel", "index": 0, "_selected_action": "x"}
    assert operator.post(LIST, form).status_code == 400


def test_not_even_a_superuser_can_add_edit_or_delete_a_call(timeline, admin_client):
    call = arm(note.s("a"))
    for url in ("add/", f"{call.id}/change/", f"{call.id}/delete/"):
        assert admin_client.post(LIST + url, {"post": "yes"}).status_code == 403
    admin_client.post(LIST, {"action": "delete_selected", "_selected_action": call.id, "post": 1})
    assert states() == {"pending": 1}


def test_a_queryset_reschedules_its_waiting_calls(timeline):
    failed(timeline), arm(note.s("b"), DAY)
    with pytest.raises(InvalidCall, match="Give either"):
        DelayedCall.objects.reschedule()
    assert DelayedCall.objects.reschedule(after=HOUR) == 1
    timeline.advance(HOUR)
    assert labels() == ["a", "b"]


def said(response):
    [message] = response.context["messages"]
    return message.level_tag, str(message)


def test_an_action_is_carried_out_though_its_page_has_vanished(operator, timeline):
    arm_many(50, after=MINUTE)
    arm_many(51, after=DAY)
    url = f"{LIST}?state=pending&p=3"
    confirmation = choose(operator, "cancel", operator.get(url).context["cl"].result_list, url)
    timeline.advance(MINUTE)

    done = confirm(operator, confirmation)
    assert said(done) == ("success", "Cancelled 1 call.")
    assert [call.state for call in done.context["cl"].result_list] == ["pending"] * 50


def test_emptying_the_last_page_leads_to_the_one_before(operator):
    arm_many(101)
    url = f"{LIST}?state=pending&p=3"
    rows = operator.get(url).context["cl"].result_list
    done = confirm(operator, choose(operator, "cancel", rows, url))
    assert (done.context["cl"].page_num, done.context["cl"].result_count) == (2, 100)


@pytest.mark.parametrize("verb", ["cancel", "run", "reschedule"])
def test_a_call_that_replaced_the_one_shown_is_left_alone(operator, verb):
    confirmation = choose(operator, verb, [arm(note.s("old"), key="k"), arm(note.s("a"), key="l")])
    newer = arm(echo.s("new"), DAY, key="k")
    if verb == "reschedule":
        confirmation = confirm(operator, confirmation, after_0="x")

    _, text = said(confirm(operator, confirmation, **TWO_DAYS))
    assert " 1 call" in text
    assert "Too late for 1: already started or finished; or armed again under its key." in text
    assert (state(newer), row(newer).due_at) == ("pending", newer.due_at)


def test_garbled_armings_are_a_bad_request(operator):
    form = {"confirmed": 1, "armings": "x"}
    assert operator.post(doing(arm(note.s("a")), "cancel"), form).status_code == 400


def test_select_all_warns_that_it_reaches_a_replaced_call(operator, timeline, small):
    calls = [arm(note.s(n), key=f"k{n}") for n in range(4)]
    confirmation = choose(operator, "cancel", calls[:1], everything=True)
    assert "replaced under its key meanwhile is not new" in words(confirmation)
    timeline.jump(SECOND)
    arm(echo.s(), key="k0")
    confirm(operator, confirmation)
    assert states() == {"cancelled": 4}


@pytest.mark.parametrize("select_all", [False, True])
def test_a_new_time_at_which_calls_cannot_start_is_reported(operator, timeline, small, select_all):
    hourly(key="superseded")
    hourly(key="caught up", missed="catch_up", overlap="queue")
    timeline.advance(HOUR - SECOND)
    for lasts in (DAY, 3 * DAY):
        arm(note.s("a"), MINUTE, expires=timeline.now + lasts)
    url, calls = f"{LIST}?due=next-hour", DelayedCall.objects.all()

    confirmation = choose(operator, "reschedule", calls, url, select_all)
    level, text = said(confirm(operator, confirmation, **TWO_DAYS))
    assert (level, text.startswith("Rescheduled 4 calls")) == ("warning", True)
    assert "1 will be dropped, having expired by then. 1 will fail unstarted" in text
    moved = list(calls)
    for _ in range(4):  # `advance` would also stop at each look at the waiting schedule.
        timeline.jump(12 * HOUR)
        timeline.run_due()
    assert sorted(map(state, moved)) == ["done", "done", "dropped", "failed"]


def test_select_all_tells_of_the_running_calls_that_it_halts(operator, timeline, small):
    arm_many(4)
    running = arm(note.s("a"), NOW)
    timeline.sweep()
    start_and_die(timeline, timeline.messages[0])

    confirmation = choose(operator, "cancel", [running], everything=True)
    assert "1 running will not be retried." in words(confirmation)
    text = "Cancelled 4 calls. 1 running will not be retried."
    assert said(confirm(operator, confirmation)) == ("warning", text)
    assert history()[0][1].startswith(text)


@pytest.mark.parametrize("select_all", [False, True])
def test_a_replay_is_counted_once_for_each_free_key(operator, timeline, small, select_all):
    calls = [failed(timeline, key=key) for key in ("k", "k", "k", "taken", None)]
    arm(note.s("a"), key="taken")
    confirmation = choose(operator, "replay", calls, everything=select_all)
    assert confirmation.context["title"] == "Replay 2 calls?"
    assert "Replayed 2 calls." in words(confirm(operator, confirmation))
