"""Arguments need their own permission, and users' text stays text."""

import json

import pytest

from cadence_app import Refused
from cadence_app.models import DelayedCall, Schedule
from orders import shop
from tests.admin.support import (
    LIST,
    OVERVIEW,
    SCHEDULES,
    SCRIPT,
    VERBS,
    choose,
    confirm,
    doing,
    failed,
    history,
    listed,
    page,
    words,
)
from tests.sample.tasks import act, actions, note
from tests.schedules.support import hourly
from tests.support import HOUR, NOW, arm, raises

SECRET = "Hunter2"


@pytest.fixture
def rows(timeline):
    """The secret is in arguments, options, context, messages, tracebacks and refusals."""
    actions[SECRET] = raises(Refused(f"{SECRET}: no"))
    schedule = hourly(act.s(SECRET))
    calls = [failed(timeline, SECRET), arm(act.s(SECRET), NOW)]
    calls.append(arm(note.s(SECRET).set(headers={"who": SECRET}), 9 * HOUR))
    timeline.advance(HOUR)
    DelayedCall.objects.update(context=json.dumps({"tenant": SECRET}))
    return [*calls, schedule]


def test_without_the_permission_no_page_quotes_an_argument(staff, rows):
    urls = [OVERVIEW, *map(page, rows)]
    client = staff("view", "view_schedule", *VERBS)
    for url in (*urls, LIST, SCHEDULES, doing(rows[0], "replay")):
        assert client.get(url).status_code == 200
        assert SECRET not in client.get(url).text
    assert "tried again. ValueError" in words(client.get(page(rows[0])))

    client = staff("view", "inspect", "view_schedule", "inspect_schedule")
    assert [url for url in urls if SECRET not in client.get(url).text] == []


def test_an_address_cannot_spell_out_an_argument(viewer, rows):
    for column in ("payload", "reason", "traceback", "history", "options", "context"):
        assert viewer.get(LIST, {f"{column}__contains": SECRET}).status_code == 400
        assert viewer.get(LIST, {"_to_field": column}).status_code == 400
    assert viewer.get(SCHEDULES, {"payload__contains": SECRET}).status_code == 400
    assert listed(viewer, error=f"ValueError: bad {SECRET}") == listed(viewer, error=SECRET) == []
    assert listed(viewer, q=SECRET) == []
    assert listed(viewer, o="1.-2") == listed(viewer, o="-1") == listed(viewer)


def test_history_and_messages_quote_no_argument(operator, rows, caplog):
    caplog.clear()
    done = [confirm(operator, choose(operator, verb, rows[:3])) for verb in ("replay", "cancel")]
    assert len(history()) == 5
    assert SECRET not in str([history(), caplog.text, *(each.text for each in done)])


def test_a_user_without_the_view_permission_sees_nothing(staff, rows):
    client = staff("inspect", "inspect_schedule")
    urls = (LIST, OVERVIEW, SCHEDULES, *map(page, rows))
    assert {client.get(url).status_code for url in urls} == {403}
    client.logout()
    assert {client.get(url).status_code for url in urls} == {302}


def test_users_text_stays_text(operator, timeline, small):
    customer = shop.sign_up("a@example.com")
    schedule, call = hourly(note.s(SCRIPT), key=SCRIPT), failed(timeline, SCRIPT, key=SCRIPT)
    others = [arm(note.s(n), key=f"{SCRIPT}{n}") for n in range(4)]
    columns = ("task", "queue", "name", "worker", "reason", "traceback", "options", "context")
    DelayedCall._base_manager.update(**dict.fromkeys(columns, SCRIPT), trail=json.dumps([SCRIPT]))
    Schedule.objects.update(task=SCRIPT, queue=SCRIPT, reason=SCRIPT)
    searched = f"{LIST}?q={SCRIPT}*&task={SCRIPT}"

    responses = [choose(operator, "run", others[:1], searched, everything=True)]
    responses += [confirm(operator, responses[0])]
    responses += [confirm(operator, operator.get(doing(schedule, "pause")))]
    urls = [LIST, OVERVIEW, SCHEDULES, f"{LIST}?error={SCRIPT}", doing(call, "replay")]
    urls += [*map(page, (call, schedule, customer)), f"{SCHEDULES}{schedule.pk}/edit/"]
    for response in (*responses, *map(operator.get, urls)):
        assert "<script>alert" not in response.text
        assert SCRIPT in words(response)
