"""One PostgreSQL for all; for each test a fresh database, Redis and set of processes."""

from contextlib import ExitStack
from uuid import uuid4

import pytest

from harness.deployment import Deployment
from harness.servers import Postgres, Redis
from tests.system.support import QUICK

DEPLOYMENTS = pytest.StashKey[list]()


@pytest.fixture(scope="session")
def postgres():
    with Postgres() as server:
        with Deployment(server.create_database("migrated"), "memory://") as site:
            site.migrate()
        yield server


@pytest.fixture
def redis():
    with Redis() as server:
        yield server


@pytest.fixture
def broker(redis):
    return redis


@pytest.fixture
def watch(request):
    """Takes a deployment into the test's care: its logs are checked, and it is stopped."""
    sites = request.node.stash.setdefault(DEPLOYMENTS, [])
    with ExitStack() as stack:

        def watch(site):
            sites.append(stack.enter_context(site))
            return site

        yield watch
        assert [error for site in sites for error in site.internal_errors()] == []


@pytest.fixture
def deploy(postgres, broker, watch):
    """Makes a deployment, with no process started yet."""
    postgres.revive()
    broker.revive()

    def deploy(cadence=QUICK, env=None, **celery):
        database = postgres.create_database(f"site_{uuid4().hex}", template="migrated")
        return watch(Deployment(database, broker.url, cadence=cadence, celery=celery, env=env))

    return deploy


@pytest.fixture
def site(deploy):
    return deploy()


@pytest.fixture
def record(site):
    return site.record


@pytest.fixture
def caller(site):
    return site.caller()


@pytest.fixture
def beat(site):
    return site.beat()


@pytest.fixture
def worker(site, beat):
    """A prefork worker with two children, and beat."""
    return site.worker()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.failed and report.when != "teardown":
        for site in item.stash.get(DEPLOYMENTS, []):
            for name, log in site.logs().items():
                report.sections.append((f"log of {name}", log[-10_000:]))
    return report
