"""A database, or a proxy in front of it, that keeps a connection open and never answers."""

import signal

import pytest

from harness.deployment import Deployment
from harness.proxy import Proxy
from harness.waiting import wait_for
from tests.system.support import NOW, QUICK, SECOND, logged, reaches, status

pytestmark = pytest.mark.system


@pytest.mark.slow
def test_workers_log_a_silent_connection_and_go_on_or_obey_sigterm(site, caller, broker, watch):
    site.sweeper()  # A commit sends nothing if the broker is slow to answer.
    with Proxy(site.database_url) as proxy:
        behind = watch(Deployment.on(proxy.url, broker, cadence=QUICK))
        queues = ["stays", "leaves"]
        stays, leaves = [behind.worker(f"--queues={name}", concurrency=1) for name in queues]

        def arm():
            return [caller.delay("work", q, options={"queue": q}, after=NOW) for q in queues]

        for call in arm():
            reaches(caller, call, "done")
        proxy.silence()
        first, second = arm()
        leaves.wait_for_output(f"work[{second.id}] received")
        wait_for(lambda: len(proxy.unanswered) >= 2, "both workers to be waiting for an answer")
        leaves.send(signal.SIGTERM)

        assert reaches(caller, first, "done", timeout=30).attempt == 1
        assert leaves.wait() == 0
        assert "The database 'default' gave no answer" in stays.output()


@pytest.mark.slow
@pytest.mark.parametrize("loop", ["beat", "sweeper"])
def test_a_sweeping_loop_goes_on_after_its_connection_goes_silent(
    postgres, redis, new_database, watch, loop
):
    url = new_database(postgres, template="migrated")
    caller = watch(Deployment.on(url, redis, cadence=QUICK)).caller()
    with Proxy(url) as proxy:
        behind = watch(Deployment.on(proxy.url, redis, cadence=QUICK))
        getattr(behind, loop)()
        reaches(caller, caller.delay("work", "before", after=3 * SECOND), "sent")
        proxy.silence()

        reaches(caller, caller.delay("work", "after", after=4 * SECOND), "sent", timeout=30)
        assert logged(behind, "WARNING", "gave no answer")


def test_sweeps_go_on_while_an_unrelated_alias_hangs(postgres, redis, new_database, watch):
    with Proxy(postgres.url) as proxy:
        proxy.silence(new_ones_too=True)
        url, env = new_database(postgres, "migrated"), {"SITE_OTHER_DATABASE_URL": proxy.url}
        site = watch(Deployment.on(url, redis, cadence=QUICK, env=env))
        caller = site.caller()
        site.beat()
        site.worker()

        reaches(caller, caller.delay("work", "call", after=3 * SECOND), "done", timeout=20)
        wait_for(lambda: logged(site, "WARNING", "Cannot tell whether", "'other'"), "a warning")
        assert "database" in [problem["code"] for problem in status(site)[1]["problems"]]
