"""No full count, and no query per row. `make bench` times a million rows."""

import pytest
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
from tests.support import DAY, HOUR, MONGODB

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


def test_every_query_is_limited_and_leaves_the_arguments_out(viewer, timeline, monkeypatch):
    monkeypatch.setattr(health, "problems", list)
    monkeypatch.setattr(overview, "backlogs", lambda _: [])
    arm_many(60)
    failed(timeline, key="k")
    sent = [sql for sql in statements(lambda: list(map(viewer.get, PAGES))) if TABLE in sql]

    by_id = "'_id': {'$in'" if MONGODB else f"{connection.ops.quote_name('_id')} IN ("
    assert len(sent) > len(PAGES)
    assert [sql for sql in sent if "LIMIT" not in sql.upper() and by_id not in sql] == []
    assert [sql for sql in sent if "payload" in sql or "DISTINCT" in sql] == []


@pytest.mark.parametrize("query", ["state=failed", "state=pending", "due=next-hour", "q=k"])
def test_a_few_calls_are_found_by_an_index(viewer, timeline, monkeypatch, query):
    monkeypatch.setattr(health, "problems", list)
    monkeypatch.setattr(paging, "CAP", 100)
    monkeypatch.setattr(SampledFilter, "offered", lambda *_: {})
    failed(timeline, key="k")
    arm_many(2)
    arm_many(3000, after=DAY, attempts=9)
    DelayedCall.objects.filter(max_attempts=9).cancel()
    if connection.vendor != "mysql":  # There it would commit.
        analyse()

    found = []
    assert (
        scans(lambda: found.extend(viewer.get(f"{LIST}?{query}").context["cl"].result_list)) == []
    )
    assert found
