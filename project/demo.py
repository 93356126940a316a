"""`make demo`: two orders, one approved and one left to lapse. Exits 0 only if that happened."""

import os
import sys
import tempfile
from urllib.error import URLError
from urllib.parse import urlsplit

from django.urls import resolve

from project.browser import Browser
from project.stack import Failed, Stack, Stopped
lazy from orders.models import Order  # It can be imported only once Django is set up.

DEADLINE_SECONDS = 5


def place(browser: Browser, amount: str) -> Order:
    page = browser.post("/", amount=amount)
    order = Order.objects.get(pk=resolve(urlsplit(page.url).path).kwargs["pk"])
    print(f"{order} is placed, and lapses at {order.deadline:%H:%M:%S} unless it is approved.")
    return order


def states(order: Order) -> list[str]:
    return [call.state for call in order.delays.all()]


def play(stack: Stack) -> None:
    browser = Browser(stack.url)
    browser.get("/sign-up/")
    browser.post("/sign-up/", email="customer@example.com")
    # The approved order has the earlier deadline, so the other's lapse shows that it has passed.
    approved, lapsed = place(browser, "40.00"), place(browser, "25.00")
    browser.post(f"{approved.get_absolute_url()}approve/")
    print(f"{approved} is approved. Waiting for the deadline...")
    stack.wait_for(lambda: not {"pending", "sent", "running"} & {*states(lapsed)}, "the lapse")

    for order, status, state in (approved, "approved", "cancelled"), (lapsed, "lapsed", "done"):
        order.refresh_from_db()
        outcome = f"{order} is {order.status}, and its call is {', '.join(states(order))}"
        if (order.status, states(order)) != (status, [state]):
            raise Failed(f"{outcome}. They should be {status} and {state}.")
        if f"{order} is {status}" not in browser.get(order.get_absolute_url()).text:
            raise Failed(f"{outcome}, but its page does not say so.")
        print(f"{outcome}.")
    late = lapsed.lapsed_late_by_ms
    if late is None or late < 0:
        raise Failed(f"{lapsed} lapsed at {lapsed.closed_at}, before {lapsed.deadline}.")
    print(f"It lapsed {late:.0f} ms after its deadline.")


def main() -> int:
    with tempfile.TemporaryDirectory(prefix="cadence-demo-") as directory:
        os.environ.update(VAR_DIR=directory, ORDER_DEADLINE_SECONDS=str(DEADLINE_SECONDS))
        try:
            with Stack() as stack:
                print("Starting the web server, a worker and beat...")
                stack.start()
                print(f"The shop is up at {stack.url}/")
                play(stack)
        except Stopped as stop:
            print("The demo was interrupted. Everything is stopped.", file=sys.stderr)
            return 128 + stop.number
        except (Failed, URLError) as error:
            print(f"The demo failed. {error}", file=sys.stderr)
            return 1
    print("Everything is stopped.")
    return 0


if __name__ == "__main__":
    sys.exit(main())
