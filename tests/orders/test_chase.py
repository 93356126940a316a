"""The daily reminder is one chain, whatever interrupts a round."""

from smtplib import SMTPServerDisconnected
from unittest.mock import Mock

import pytest
from django.core import mail

from orders import shop


def rounds(invoice):
    return list(invoice.delays.all().order_by("id").values_list("state", flat=True))


@pytest.fixture(params=["an exception", "a lost worker"])
def crash_once(request, timeline, invoice, monkeypatch):
    """Makes the next use of a function end its round there."""

    def crash_once(module, name):
        original = getattr(module, name)

        def crash(*args, **kwargs):
            monkeypatch.setattr(module, name, original)
            if request.param == "a lost worker":
                # All that the others see of a dead worker is a lease that is not renewed.
                for _ in range(2):
                    timeline.jump(minutes=1)
                    timeline.sweep()
                assert "running" not in rounds(invoice)
            raise RuntimeError("The round ends here.")

        monkeypatch.setattr(module, name, crash)

    return crash_once


def test_an_unpaid_invoice_is_chased_daily_for_longer_than_the_loop_guard_allows(
    timeline, invoice, mailoutbox
):
    timeline.advance(days=40)
    assert [message.subject for message in mailoutbox].count(f"{invoice} is unpaid") == 40
    assert invoice.delays.pending().count() == 1


def test_paying_ends_the_chain(timeline, invoice, mailoutbox):
    timeline.advance(days=2)
    shop.pay(invoice)
    timeline.advance(days=5)
    assert (len(mailoutbox), rounds(invoice)) == (2, ["done", "done", "cancelled"])


def test_a_round_that_a_payment_was_too_late_to_cancel_ends_the_chain_a_day_later(
    timeline, invoice, mailoutbox, monkeypatch
):
    arm = shop.chase_tomorrow

    def pay_first(stale):
        shop.pay(invoice)
        arm(stale)

    monkeypatch.setattr(shop, "chase_tomorrow", pay_first)
    timeline.advance(days=5)
    assert (len(mailoutbox), rounds(invoice)) == (1, ["done", "refused"])


def test_a_crash_before_arming_is_retried_and_the_chain_goes_on(
    timeline, invoice, mailoutbox, crash_once
):
    crash_once(shop, "chase_tomorrow")
    timeline.advance(days=3, hours=1)

    assert invoice.delays.all().earliest("id").attempt == 2
    assert (len(mailoutbox), rounds(invoice)) == (3, ["done"] * 3 + ["pending"])


def test_a_crash_after_arming_neither_ends_nor_forks_the_chain(
    timeline, invoice, mailoutbox, crash_once
):
    crash_once(mail, "send_mail")
    timeline.advance(days=1, hours=1)
    assert (len(mailoutbox), invoice.delays.pending().count()) == (1, 1)

    timeline.advance(days=3)
    assert (len(mailoutbox), rounds(invoice)) == (4, ["done"] * 4 + ["pending"])


def test_the_chain_outlives_days_without_mail(timeline, invoice, mailoutbox, monkeypatch):
    with monkeypatch.context() as outage:
        outage.setattr(mail, "send_mail", Mock(side_effect=SMTPServerDisconnected))
        timeline.advance(days=7)
    timeline.advance(days=2)
    assert (len(mailoutbox), invoice.delays.pending().count()) == (2, 1)
