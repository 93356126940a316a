"""With calls in another database, an order and its deadline cannot commit together."""

from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from decimal import Decimal

import pytest
from django.db import connections

from cadence_app.models import DelayedCall
from cadence_app.testing import Timeline
from orders import shop, tasks
from orders.models import Order
from orders.transactions import atomic
from project import routers
from tests.orders.conftest import START
from tests.support import rolled_back

pytestmark = pytest.mark.django_db(transaction=True, databases=["default", "other"])


@pytest.fixture
def timeline(settings, monkeypatch):
    monkeypatch.setattr(routers, "CALLS", "other")
    settings.DATABASE_ROUTERS = ["project.routers.CallsRouter"]
    with Timeline(START) as timeline:
        yield timeline
    del settings.DATABASE_ROUTERS  # Or the tables that it hides would not be emptied.


def lapse():
    return DelayedCall.objects.get(task=tasks.lapse.name)


def test_an_order_lapses(timeline, order, settings):
    timeline.advance(settings.ORDER_DEADLINE)
    assert (Order.objects.get().status, lapse().state) == ("lapsed", "done")
    assert not DelayedCall.objects.using("default").exists()


def test_approving_cancels_the_lapse(order):
    shop.approve(order)
    assert lapse().state == "cancelled"


def test_an_approval_that_is_rolled_back_leaves_the_deadline_armed(timeline, order, mailoutbox):
    with rolled_back():
        shop.approve(order)
    timeline.advance(days=3)
    assert Order.objects.get().status == "lapsed"
    assert DelayedCall.objects.get(task=tasks.chase.name).reason.startswith("OWNER_DELETED")
    assert mailoutbox == []


def test_an_order_that_commits_after_its_deadline_still_lapses(timeline, customer, settings):
    def meanwhile():
        timeline.advance(settings.ORDER_DEADLINE + timedelta(minutes=10))
        connections.close_all()

    @atomic
    def place_slowly():
        shop.place(customer, Decimal(1))
        with ThreadPoolExecutor(1) as worker:
            worker.submit(meanwhile).result()

    place_slowly()
    assert Order.objects.get().status == "pending"
    assert "not committed yet" in lapse().reason

    timeline.advance(minutes=20)
    assert (Order.objects.get().status, lapse().state) == ("lapsed", "done")


def test_the_call_of_a_rolled_back_order_is_refused_in_the_end(timeline, customer, settings):
    with rolled_back():
        shop.place(customer, Decimal(1))
    timeline.advance(settings.ORDER_DEADLINE + timedelta(minutes=20))
    assert lapse().state == "pending"

    timeline.advance(minutes=10)
    assert (lapse().state, lapse().reason) == ("refused", "NO_ORDER")
