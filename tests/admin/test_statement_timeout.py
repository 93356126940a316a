"""However many calls are late, no one statement is long, so a `statement_timeout` stops nothing."""

from importlib import import_module

import pytest
from django.db import connection

from cadence_app import health
from cadence_app.admin import overview, paging
from cadence_app.admin.filters import SampledFilter
from cadence_app.dispatch import recovery, window
from cadence_app.dispatch.sweep import sweep
from cadence_app.storage import selection
from tests.admin.support import LIST, OVERVIEW, arm_many
from tests.backlogs import small_window
from tests.costs import TABLE, _ask, analyse, long_reads
from tests.sample.tasks import note
from tests.support import DAY, MINUTE, NOW, arm, row, start_and_die, states

pytestmark = pytest.mark.skipif(connection.vendor != "postgresql", reason="It has the counters.")

LATE, LIMIT = 10_000, 200


@pytest.fixture(autouse=True)
def _small_limits(monkeypatch):
    """Each is as far below the number of calls as it is below a million."""
    small_window(monkeypatch)
    monkeypatch.setattr(import_module("cadence_app.health.backlogs"), "SAMPLE", LIMIT)
    for owner, name in [
        *((paging, "CAP"), (SampledFilter, "sample"), (overview, "HOUR_CAP")),
        *((health, "MAX_CHECKED_CALLS"), (selection, "RANGE")),
        *((recovery, "BATCH"), (window, "PAGE")),
    ]:
        monkeypatch.setattr(owner, name, LIMIT)


@pytest.fixture
def timeline(committing):
    """Autovacuum is off, as it would change the statistics, and its snapshot keep dead rows."""
    _ask(f"ALTER TABLE {TABLE} SET (autovacuum_enabled = false)")
    yield committing
    _ask(f"ALTER TABLE {TABLE} RESET (autovacuum_enabled)")


@pytest.mark.parametrize("analysed", ["before", "during"])
def test_recovery_status_and_the_admin_read_a_part_at_a_time(viewer, timeline, analysed):
    lost = arm(note.s("lost").set(queue="other"), NOW)
    timeline.sweep()
    start_and_die(timeline, timeline.messages[0])
    arm_many(LIMIT, after=DAY)
    analyse()
    arm_many(LATE, after=MINUTE)

    def look():
        timeline.jump(2 * MINUTE)
        if analysed == "during":
            analyse()
        assert sum(health.status().counts.values()) == LATE + LIMIT + 1
        for url in OVERVIEW, LIST, f"{LIST}?due=late", f"{LIST}?state=queued":
            assert viewer.get(url).status_code == 200
        sweep()

    assert long_reads(look, most=10 * LIMIT) == []
    assert states() == {"queued": LATE, "pending": LIMIT, "running": 1}
    assert long_reads(look, most=10 * LIMIT) == []
    assert row(lost).reason.startswith("WorkerLost")
