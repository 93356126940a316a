"""The page of one call."""

from decimal import Decimal

from cadence_app import Refused, cancel
from cadence_app.models import DelayedCall
from orders import shop
from tests.admin.support import doing, page, words
from tests.sample.tasks import act, actions, again, echo, fail, note
from tests.schedules.support import hourly
from tests.support import HOUR, MINUTE, NOW, arm, raises, start_and_die


def test_the_timeline_has_each_attempt_in_order(operator, timeline):
    call = arm(fail.s("luck"), MINUTE, attempts=2)
    timeline.advance(HOUR)

    response = operator.get(page(call))
    titles = [event.title for event in response.context["events"] if event.colour]
    assert titles == ["Attempt 1 did not succeed", "Attempt 2 did not succeed", "Failed"]
    assert "It failed after 2 attempts, and will not be tried again." in words(response)
    assert "Traceback (most recent call last)" in words(response)
    assert [button["url"] for button in response.context["buttons"]] == [doing(call, "replay")]


def test_each_fate_is_told_in_a_sentence(viewer, timeline):
    def told(call):
        return viewer.get(page(call)).context["summary"]

    actions["no"] = raises(Refused("NO"))
    done, refused, retried = arm(note.s(1), NOW), arm(act.s("no"), NOW), arm(fail.s(1), NOW)
    dropped, cancelled = arm(note.s(1), -HOUR, overdue=MINUTE), arm(note.s(1))
    doomed = arm(note.s(1), HOUR, expires=timeline.now + MINUTE)
    cancel(cancelled.id)
    timeline.run_due()

    assert told(done) == "It succeeded."
    assert "refused it" in told(refused)
    assert told(retried).startswith("Attempt 2 is due at 2027-01-04 12:00:1")
    assert told(dropped).endswith("too late: at most 1 min was allowed.")
    assert told(cancelled) == "It was cancelled before it started."
    assert "will be dropped" in told(doomed)


def test_a_late_call_says_what_it_waits_for(viewer, timeline):
    running = arm(note.s(1), NOW, key="k")
    timeline.sweep()
    start_and_die(timeline, timeline.messages[0])
    sent = arm(note.s(2), NOW)
    timeline.sweep()
    behind, unsent = arm(note.s(3), NOW, key="k"), arm(note.s(4), NOW)
    timeline.jump(5 * MINUTE)

    assert "Attempt 1 is running on" in words(viewer.get(page(running)))
    assert "5 min late. It was sent to the queue celery" in words(viewer.get(page(sent)))
    assert "waits for the run under the same key" in words(viewer.get(page(behind)))
    assert "has not been sent. No sweep has run" in words(viewer.get(page(unsent)))


def test_arguments_are_shown_as_the_task_gets_them(operator):
    call = arm(echo.s(Decimal("10.50"), "\ud800é", to={"b": 1}).set(priority=3))
    text = words(operator.get(page(call)))
    assert "Decimal('10.50') '\\ud800é' to={'b': 1}" in text
    assert '"priority": 3' in text

    DelayedCall.objects.update(payload="[not json")
    assert "Arguments [not json" in words(operator.get(page(call)))


def test_it_links_to_the_call_or_schedule_that_armed_it(viewer, timeline):
    parent, schedule = arm(again.s("a"), NOW), hourly()
    timeline.advance(HOUR)
    child = DelayedCall.objects.get(parent_id=parent.id)

    assert f'<a href="{page(parent)}">a call of again' in viewer.get(page(child)).text
    assert f'<a href="{page(schedule)}">' in viewer.get(page(schedule.calls()[0])).text
    DelayedCall.objects.filter(pk=parent.pk).delete()
    assert f"the call {parent.id}, which is not kept here" in words(viewer.get(page(child)))


def test_it_links_to_an_owner_that_the_user_may_see(staff):
    customer = shop.sign_up("a@example.com")
    call = customer.delays.get("follow-up")

    assert page(customer) not in staff("view").get(page(call)).text
    assert page(customer) in staff("view", "view_customer").get(page(call)).text
    for owner in ("gone.model:1", "orders.customer@other:1", "sample.document:1", "odd"):
        DelayedCall._base_manager.update(owner=owner)
        assert f"<dd>{owner}</dd>" in staff("view", "view_customer").get(page(call)).text


def test_the_attempts_of_a_replaced_call_are_not_its_own(operator, timeline):
    arm(fail.s("old"), NOW, key="k", backoff=HOUR)
    timeline.run_due()
    call = arm(fail.s("new"), NOW, key="k", attempts=1)
    timeline.run_due()

    events = operator.get(page(call)).context["events"]
    assert [(event.title, event.error) for event in events if event.error] == [
        ("Attempt 1 of a replaced call did not succeed", "ValueError: bad old"),
        ("Attempt 1 did not succeed", "ValueError: bad new"),
    ]
