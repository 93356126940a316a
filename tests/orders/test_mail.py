"""The follow-up, and news in batches."""

from datetime import timedelta
from io import StringIO
from smtplib import SMTPRecipientsRefused
from unittest.mock import Mock

import pytest
from django.core.mail.backends.locmem import EmailBackend
from django.core.management import call_command
from django.utils import timezone

from cadence_app.models import DelayedCall
from orders import shop, tasks
from orders.models import Customer


def test_a_customer_who_has_not_ordered_is_followed_up_after_a_day(timeline, customer, mailoutbox):
    call = customer.delays.get("follow-up")
    assert (call.args, call.kwargs) == ((shop.ref(customer.pk),), {})
    timeline.advance(hours=23)
    assert mailoutbox == []

    timeline.advance(hours=1)
    assert [message.to for message in mailoutbox] == [[customer.email]]


def test_a_customer_who_ordered_meanwhile_is_left_alone(timeline, customer, order, mailoutbox):
    timeline.advance(days=1)
    assert mailoutbox == []
    assert customer.delays.all().get().reason == "NOT_NEEDED"


def test_the_follow_up_goes_to_the_address_of_the_day(timeline, customer, mailoutbox):
    Customer.objects.update(email="moved@example.com")
    timeline.advance(days=1)
    assert [message.to for message in mailoutbox] == [["moved@example.com"]]


def test_a_follow_up_that_runs_again_sends_nothing_more(timeline, customer, mailoutbox):
    timeline.advance(days=1)
    customer.delays.arm(
        tasks.follow_up.s(shop.ref(customer.pk)), name="again", after=shop.DAY, overdue=None
    )
    timeline.advance(days=1)
    assert len(mailoutbox) == 1


def test_a_follow_up_days_late_is_dropped(timeline, customer, mailoutbox):
    timeline.jump(days=3)
    timeline.run_due()
    assert (mailoutbox, customer.delays.all().get().state) == ([], "dropped")


@pytest.fixture
def customers(timeline):
    Customer.objects.bulk_create(Customer(email=f"{n}@example.com") for n in range(150))
    return list(Customer.objects.all())  # MySQL's bulk insert returns no ids.


def test_news_reaches_every_customer_over_one_connection_a_batch(
    timeline, customers, mailoutbox, monkeypatch
):
    connect, output = Mock(), StringIO()
    monkeypatch.setattr(EmailBackend, "open", connect)
    call_command("announce", "The sale is on.", "--after=3600", stdout=output)
    assert "Armed 150" in output.getvalue()
    timeline.advance(minutes=59)
    assert mailoutbox == []

    timeline.advance(minutes=1)
    assert sorted(m.to[0] for m in mailoutbox) == sorted(c.email for c in customers)
    assert {message.body for message in mailoutbox} == {"The sale is on."}
    assert connect.call_count == 2


def test_a_bad_address_or_a_lost_customer_affects_only_its_own_call(
    timeline, customers, mailoutbox, monkeypatch
):
    bad, gone, send = customers[0], customers[1], EmailBackend.send_messages

    def picky(backend, messages):
        if messages[0].to == [bad.email]:
            raise SMTPRecipientsRefused({})
        return send(backend, messages)

    monkeypatch.setattr(EmailBackend, "send_messages", picky)
    shop.announce("The sale is on.", timezone.now() + timedelta(hours=1))
    gone_id = shop.ref(gone.pk)
    gone.delete()
    timeline.advance(hours=3)

    undone = {c.args[0]: (c.state, c.attempt) for c in DelayedCall.objects.exclude(state="done")}
    assert undone == {shop.ref(bad.pk): ("failed", 5), gone_id: ("refused", 1)}
    assert len(mailoutbox) == 148
