"""Metrics and context on a real prefork worker."""

from urllib.request import urlopen

import pytest

from harness.deployment import Deployment
from harness.waiting import wait_for
from tests.system.support import NOW, QUICK, settled

pytestmark = pytest.mark.system


def test_a_worker_serves_what_all_its_children_counted(
    postgres, redis, new_database, watch, tmp_path
):
    cadence = QUICK | {"CONTEXT": {"tenant": "harness.site.tasks.tenant"}}
    site = watch(Deployment.on(new_database(postgres, template="migrated"), redis, cadence=cadence))
    site.worker(PROMETHEUS_MULTIPROC_DIR=str(tmp_path))
    site.beat()
    caller = site.caller()
    for tenant in ("acme", None, "other", None):
        caller.delay_as(tenant, "whose", str(tenant), after=NOW)
    caller.delay("kill_child", "lost", after=NOW, attempts=1)
    assert settled(caller) == {"done": 4, "failed": 1}
    starts = [start for start in site.record.starts() if start.label != "lost"]
    assert [start.label for start in starts] == [str(start.detail) for start in starts]

    port = (site.directory / "metrics-port").read_text()
    wanted = {
        'cadence_outcomes_total{outcome="done",task="whose"} 4.0',
        'cadence_outcomes_total{outcome="failed",task="kill_child"} 1.0',
    }

    def scraped():
        with urlopen(f"http://127.0.0.1:{port}/metrics") as response:
            return wanted <= set(response.read().decode().splitlines())

    wait_for(scraped, "the counts of the children and of their parent")
