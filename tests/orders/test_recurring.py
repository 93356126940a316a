"""The shop's schedule, pulse and periodic task."""

from decimal import Decimal

import pytest

from cadence_app.dispatch.scheduler import declared
from orders import shop
from orders.models import BUCKETS, Customer


@pytest.fixture
def as_declared(declarations):
    declared.declarations.extend(declarations)


def test_each_month_gets_its_own_statement_even_after_an_outage(timeline, invoice, mailoutbox):
    shop.pay(invoice)
    timeline.jump(days=31)
    shop.pay(shop.approve(shop.place(invoice.order.customer, Decimal("2.50"))))
    timeline.jump(days=62)
    timeline.run_due()
    assert [(message.subject, message.body) for message in mailoutbox] == [
        ("Your January", "You spent 40.00."),
        ("Your February", "You spent 2.50."),
    ]


def test_every_customer_is_recounted_in_a_day(timeline, as_declared):
    for bucket in (0, 59, 60, BUCKETS - 1):
        customer = Customer.objects.create(email=f"{bucket}@example.com", bucket=bucket)
        shop.approve(shop.place(customer, Decimal("7.00")))
    recounted = Customer.objects.filter(spent=7).order_by("bucket").values_list("bucket", flat=True)
    timeline.advance(hours=12)
    assert list(recounted.all()) == [0, 59, BUCKETS - 1]
    timeline.advance(hours=12)
    assert recounted.count() == 4


def test_the_managers_hear_of_unpaid_invoices(timeline, as_declared, invoice, mailoutbox, settings):
    settings.MANAGERS = ["manager@example.com"]
    timeline.advance(hours=19)
    assert [(message.to, message.body) for message in mailoutbox] == [
        (["manager@example.com"], "1")
    ]
