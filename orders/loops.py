"""What each web process keeps in memory, so that no page has to count the whole table."""

from datetime import timedelta

from cadence_app import process
from orders.models import Order

pending_orders = 0


@process.loop(every=timedelta(seconds=10), only="web")
def count_pending_orders() -> None:
    global pending_orders
    pending_orders = Order.objects.filter(status=Order.Status.PENDING).count()
