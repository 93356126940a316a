"""An object's calls and schedules on its own page."""

import html
import re
from decimal import Decimal

import pytest
from django.contrib.admin import AdminSite, ModelAdmin

from cadence_app.admin import CallsInline
from orders import shop
from tests.admin.support import confirm, page, words
from tests.sample.models import Folder
from tests.sample.tasks import note
from tests.support import HOUR, arm, state


@pytest.fixture
def order(timeline):
    return shop.place(shop.sign_up("a@example.com"), Decimal(1))


def test_an_order_shows_its_own_calls_and_acts_on_them(operator, order):
    call, other = order.delays.get("deadline"), arm(note.s("a"))
    text = operator.get(page(order)).text
    assert page(call) in text
    assert page(other) not in text

    url = html.unescape(re.search(r'href="([^"]*)">Cancel<', text)[1])
    done = confirm(operator, operator.get(url))
    assert (done.wsgi_request.path, state(call)) == (page(order), "cancelled")


def test_it_respects_permissions(staff, order):
    assert "tasks.lapse" not in words(staff("change_order").get(page(order)))
    response = staff("view_order", "view").get(page(order))
    assert "tasks.lapse" in words(response)
    assert "/do/" not in response.text


def test_the_owner_can_still_be_saved_and_deleted(staff, order):
    client = staff("view", "view_schedule", "change_customer", "delete_order")
    customer, call = order.customer, order.delays.get("deadline")
    schedule = customer.delays.schedule(
        note.s(1), name="weekly", cron="@weekly", missed="drop", overlap="skip"
    )
    assert page(schedule) in client.post(page(customer), {"email": "wrong"}).text
    assert client.post(page(customer), {"email": "b@example.com"}).status_code == 302
    customer.refresh_from_db()
    assert customer.email == "b@example.com"

    client.post(page(order).replace("change", "delete"), {"post": "yes"})
    assert state(call) == "cancelled"


def test_it_shows_only_so_many_and_links_to_the_rest(operator, order, monkeypatch):
    monkeypatch.setattr(CallsInline, "limit", 2)
    for number in range(2):
        order.delays.arm(note.s(number), after=HOUR, overdue=None)
    response = operator.get(page(order))
    assert "tasks.lapse" not in words(response)
    url = html.unescape(re.search(r'href="([^"]*)">See all<', response.text)[1])
    assert operator.get(url).context["cl"].result_count == 3


def test_a_model_that_owns_no_calls_is_a_check_error():
    admin = type("Admin", (ModelAdmin,), {"inlines": [CallsInline]})(Folder, AdminSite())
    [error] = admin.check()
    assert "HasDelays" in error.hint
