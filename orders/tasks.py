"""Ordinary Celery tasks. Each takes ids, and looks at the world as it is when it runs."""

import django
from celery import shared_task
from django.core import mail
from django.core.mail.backends.base import BaseEmailBackend
from django.db.models import Sum
from django.utils import timezone

from cadence_app import BatchedCall, Refused, current_call, periodic, pulse
from orders import shop
from orders.models import BUCKETS, Customer, Invoice, Order


@shared_task
def lapse(order_id: shop.Ref) -> None:
    # A call kept in another database is armed before its order commits. So a missing order may
    # yet appear, or may have been rolled back, and only waiting tells which.
    # Asked before closing: an order that committed in between would be taken for a closed one.
    if not Order.objects.filter(pk=order_id).exists():
        call = current_call()
        if call is not None and call.attempt < shop.LAPSE_ATTEMPTS:
            raise Order.DoesNotExist(f"Order {order_id} is not committed yet.")
        raise Refused("NO_ORDER")
    shop.close(order_id, Order.Status.LAPSED)


@shared_task
def follow_up(customer_id: shop.Ref) -> None:
    customer = Customer.objects.filter(pk=customer_id, orders=None, followed_up=False).first()
    if customer is None:
        raise Refused("NOT_NEEDED")
    mail.send_mail("Can we help?", "You have not ordered yet.", None, [customer.email])
    customer.followed_up = True
    customer.save(update_fields=["followed_up"])


# Without `unchained`, the loop guard would take the third round for a runaway.
@shared_task(unchained=True)
def chase(invoice_id: shop.Ref) -> None:
    invoice = Invoice.objects.filter(pk=invoice_id, paid=False).first()
    if invoice is None:
        raise Refused("NOTHING_OWED")
    # Tomorrow's round is armed first, or the chain would end if mail stayed down. A retry of this
    # round arms it again under the same name, so the chain does not fork.
    shop.chase_tomorrow(invoice)
    order = invoice.order
    mail.send_mail(f"{invoice} is unpaid", f"You owe {order.amount}.", None, [order.customer.email])


@shared_task(batch_size=100)
def send_news(calls: list[BatchedCall]) -> None:
    """Armed per customer as `(customer_id, news)`; run with one query and one mail connection."""
    customers = Customer.objects.filter(pk__in=[call.args[0] for call in calls])
    emails = {shop.ref(customer.pk): customer.email for customer in customers}
    with _mailer() as mailer:
        for call in calls:
            customer_id, news = call.args
            email = emails.get(customer_id)
            if email is None:
                call.refuse("NO_CUSTOMER")
                continue
            try:
                mailer.send_messages([mail.EmailMessage("News from the shop", news, to=[email])])
            except OSError as error:
                call.fail(error)  # Only this call is retried.


def _mailer() -> BaseEmailBackend:
    return mail.mailers.default if django.VERSION >= (6, 1) else mail.get_connection()


@shared_task
def statement(customer_id: shop.Ref) -> None:
    customer = Customer.objects.filter(pk=customer_id).first()
    if customer is None:
        raise Refused("NO_CUSTOMER")  # This also ends the schedule.
    # The occurrence's own time says which month, even if it is caught up on or retried.
    call = current_call()
    end = timezone.localtime(call.due_at if call else None)
    start = (end - shop.DAY).replace(day=1)
    orders = customer.orders.filter(status=Order.Status.APPROVED)
    amounts = orders.filter(closed_at__gte=start, closed_at__lt=end).values_list("amount")
    if total := sum(amount for (amount,) in amounts):
        mail.send_mail(f"Your {start:%B}", f"You spent {total}.", None, [customer.email])


@pulse(cycle=shop.DAY, intervals=24)
@shared_task
def recount(n: int, i: int) -> None:
    """Every customer once a day, and a 24th of them each hour."""
    some = Customer.objects.filter(bucket__gte=BUCKETS * i // n, bucket__lt=BUCKETS * (i + 1) // n)
    for customer in some.iterator():
        approved = customer.orders.filter(status=Order.Status.APPROVED)
        customer.spent = approved.aggregate(spent=Sum("amount"))["spent"] or 0
        customer.save(update_fields=["spent"])


@periodic(cron="0 7 * * MON-FRI", missed="latest", overlap="skip")
@shared_task
def report() -> None:
    mail.mail_managers("Unpaid invoices", str(Invoice.objects.filter(paid=False).count()))
