"""How long the admin's pages take with a thousand calls, and with a million."""

from collections.abc import Iterator
from datetime import timedelta
from statistics import median
from uuid import UUID

from django.contrib.auth.models import User
from django.test import Client
from django.urls import reverse

from benchmarks.admin_report import MIXES, PAGES
from benchmarks.environment import sized
from benchmarks.measures import rows
from benchmarks.measures.stores import store
from benchmarks.project.tasks import app
from benchmarks.record import require
from benchmarks.sides.cadence import Cadence
from benchmarks.timing import Figures, ahead, seconds
from cadence_app import delay
from cadence_app.core import clock
from cadence_app.testing import Timeline

LOADS = 3
WEEK, HOUR = timedelta(days=7), timedelta(hours=1)
TIMES = ("armed_at", "due_at", "wake_at", "started_at", "finished_at")


@app.task
def work(fail: bool) -> None:
    if fail:
        raise ValueError("asked to")


def pages(side: Cadence) -> Figures:
    client = Client()
    client.force_login(User.objects.create_superuser("operator"))
    for mix in MIXES:
        for size, total in [("small", 1000), ("large", sized(1_000_000, least=1000))]:
            _fill(mix, total)
            for page, address in PAGES.items():
                url = reverse("admin:cadence_app_delayedcall_changelist") + address
                yield f"{page}/{mix}/{size}", median(_loads(client, url)) * 1000


def _loads(client: Client, url: str) -> Iterator[float]:
    page = client.get(url)
    require(page.status_code, 200, url)
    if not url.endswith("overview/"):
        expected = not any(word in url for word in ("rare", "late", "cancelled"))
        require(b'class="action-select"' in page.content, expected, f"rows at {url}")
    return (seconds(lambda: client.get(url)) for _ in range(LOADS))


def _fill(mostly: str, total: int) -> None:
    """The failed have the oldest ids. Times are spread over the past week, and the next."""
    Cadence().clear()
    counts = dict.fromkeys(("failed", "done", "pending"), total // 100)
    counts[mostly] = total - 2 * (total // 100)
    originals = {state: _original(state) for state in counts}
    for state, count in counts.items():
        spread = dict.fromkeys(TIMES, clock.span(WEEK - HOUR) // count)
        spread["armed_at"] *= state != "pending"
        store().copy(originals[state], count - 1, spread)
        rows.expect(state, count)
    delay(work.s(False), after=WEEK, overdue=None, key="needle")
    store().settle()


def _original(state: str) -> UUID:
    if state == "pending":
        return delay(work.s(False), after=HOUR, overdue=None).id
    with Timeline(ahead(0) - WEEK) as timeline:
        call = delay(work.s(state == "failed"), after=timedelta(0), overdue=None, attempts=1)
        timeline.run_due()
    return call.id
