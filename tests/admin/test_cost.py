"""No full count, and no query per row. `make bench` times a million rows."""

from django.db import connection
from django.test.utils import CaptureQueriesContext

from cadence_app import health
from cadence_app.admin import overview, paging
from cadence_app.admin.filters import SampledFilter
from cadence_app.models import DelayedCall
from orders import shop
from tests.admin.support import LIST, OVERVIEW, SCHEDULES, arm_many, failed, page
from tests.costs import TABLE, analyse, scans, statements
from tests.sample.tasks import note
from tests.schedules.support import hourly
from tests.support import DAY, HOUR, MINUTE, MONGODB, NOW

FILTERS = [
    *("", "state=pending", "state=running", "state=done", "state=failed", "state=cancelled"),
    *("task=rare", "queue=rare", "region=0", "due=late", "due=next-week", "due=past-day"),
    *("state=pending&task=rare", "state=failed&error=ValueError", "q=k", "q=k*", "o=1&_facets=1"),
]
PAGES = [OVERVIEW, *(f"{LIST}?{query}" for query in FILTERS)]


def test_a_page_takes_the_same_queries_for_any_number_of_rows(operator, timeline):
    customer = shop.sign_up("a@example.com")

    def queries(count):
        for n in range(count):
            failed(timeline, key=f"k{count}.{n}")
            hourly(key=f"s{count}.{n}")
            customer.delays.arm(note.s(n), after=HOUR, overdue=None)
        counts = []
        for url in (LIST, f"{LIST}?state=failed", OVERVIEW, SCHEDULES, page(customer)):
            operator.get(url)  # Fills the caches.
            with CaptureQueriesContext(connection) as captured:
                operator.get(url)
            counts.append(len(captured))
        return counts

    assert queries(2) == queries(12)


def is_bounded(sql):
    """Return whether a query has a limit, names its rows, or is one that sums up the backlog.

    Those read only calls that are due or running, as the last test here shows.
    """
    if MONGODB:
        due = ["'$group'", "'wake_at'", "'due_at'", "'$min'"]
        kinds = [["limit"], ["'_id': {'$in'"], due, ["'state': 'running'", "'slot'"]]
    else:
        quote = connection.ops.quote_name
        due = ["GROUP BY", f"{quote('wake_at')} <=", f"{quote('due_at')} <=", "MIN("]
        kinds = [["LIMIT"], [f"{quote('_id')} IN ("], due]
    return any(all(part in sql for part in parts) for parts in kinds)


def test_every_query_is_bounded_and_leaves_the_arguments_out(viewer, timeline):
    arm_many(60)
    failed(timeline, key="k")
    sent = [sql for sql in statements(lambda: list(map(viewer.get, PAGES))) if TABLE in sql]

    assert len(sent) > len(PAGES)
    assert [sql for sql in sent if not is_bounded(sql)] == []
    assert [sql for sql in sent if "payload" in sql or "DISTINCT" in sql] == []


def test_no_page_reads_through_thousands_of_waiting_or_finished_calls(
    viewer, timeline, monkeypatch
):
    # Each limit is lowered to far below the number of calls, as it is in a large table.
    monkeypatch.setattr(paging, "CAP", 10)
    monkeypatch.setattr(SampledFilter, "sample", 10)
    monkeypatch.setattr(health, "MAX_CHECKED_CALLS", 10)
    for limit in ("HOUR_CAP", "LATENESS_SAMPLE", "FAILURE_SAMPLE"):
        monkeypatch.setattr(overview, limit, 10)
    failed(timeline, key="k")
    arm_many(2)
    arm_many(3000, after=DAY, attempts=9)
    DelayedCall.objects.filter(max_attempts=9).cancel()
    arm_many(3000, after=2 * DAY)
    arm_many(2, after=NOW)
    timeline.jump(MINUTE)
    if connection.vendor != "mysql":  # There it would commit.
        analyse()

    def read(url):
        responses = []
        assert scans(lambda: responses.append(viewer.get(url))) == [], url
        return responses[0].context

    assert read(OVERVIEW)["late"] == "2 calls"
    for query in ("", "state=failed", "state=pending", "due=next-hour", "due=late", "q=k"):
        assert read(f"{LIST}?{query}")["cl"].result_list
