"""What can happen in the shop. Each change commits together with the calls it arms or cancels.

If calls are kept in another database, they cannot: see `tasks.lapse`.
"""

from datetime import datetime, timedelta
from decimal import Decimal

from celery import signature
from django.conf import settings
from django.utils import timezone

from cadence_app import Delay, Refused, delay_many
from orders.models import Customer, Invoice, Order
from orders.transactions import atomic

DAY = timedelta(days=1)
#: With the default backoff, the last comes over 20 minutes after the first.
LAPSE_ATTEMPTS = 8

Ref = int | str


def ref(pk: object) -> Ref:
    """A primary key as a task's argument. Celery's JSON cannot hold MongoDB's ObjectId."""
    return pk if isinstance(pk, int) else str(pk)


@atomic
def sign_up(email: str) -> Customer:
    customer = Customer.objects.create(email=email)
    # A greeting that comes days late is worse than none.
    follow_up = signature("orders.tasks.follow_up", [ref(customer.pk)])
    customer.delays.arm(follow_up, name="follow-up", after=DAY, overdue=DAY)
    # Every month needs its own, however late.
    statement = signature("orders.tasks.statement", [ref(customer.pk)])
    customer.delays.schedule(
        statement, name="statement", cron="@monthly", missed="catch_up", overlap="queue"
    )
    return customer


@atomic
def place(customer: Customer, amount: Decimal) -> Order:
    if amount > settings.ORDER_LIMIT:
        raise Refused("LIMIT_EXCEEDED")
    order = customer.orders.create(amount=amount, deadline=timezone.now() + settings.ORDER_DEADLINE)
    # A deadline must be enforced however late.
    lapse = signature("orders.tasks.lapse", [ref(order.pk)])
    order.delays.arm(
        lapse, name="deadline", at=order.deadline, overdue=None, attempts=LAPSE_ATTEMPTS
    )
    return order


def close(order_id: Ref, status: Order.Status) -> None:
    """One conditional update, so that of an approval and a lapse only the first wins."""
    pending = Order.objects.filter(pk=order_id, status=Order.Status.PENDING)
    if not pending.update(status=status, closed_at=timezone.now()):
        raise Refused("NOT_PENDING")


@atomic
def approve(order: Order) -> Invoice:
    close(ref(order.pk), Order.Status.APPROVED)
    # If it is too late to cancel, `lapse` has started and will find the order approved.
    order.delays.cancel("deadline")
    invoice = Invoice.objects.create(order=order)
    chase_tomorrow(invoice)
    return invoice


def chase_tomorrow(invoice: Invoice) -> None:
    """At most one call waits under a name, so doing this twice does not fork the chain."""
    chase = signature("orders.tasks.chase", [ref(invoice.pk)])
    invoice.delays.arm(chase, name="chase", after=DAY, overdue=None)


@atomic
def pay(invoice: Invoice) -> None:
    invoice.paid = True
    invoice.save(update_fields=["paid"])
    invoice.delays.cancel("chase")


def announce(news: str, at: datetime) -> int:
    """Mail every customer at one moment, and return how many that is."""
    return delay_many(
        Delay(signature("orders.tasks.send_news", [ref(pk), news]), at=at, overdue=DAY)
        for pk in Customer.objects.values_list("pk", flat=True).iterator()
    )
