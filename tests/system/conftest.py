"""For each test a fresh database, an empty broker and its own processes.

`--database` and `--broker` choose the servers. Tests that take this file's `broker` run on that
pair, and are marked `paired` unless they say `any_pair`. The rest bring their own servers, or need
none.
"""

from contextlib import ExitStack
from functools import cache
from itertools import zip_longest
from uuid import uuid4

import pytest

from harness import queues
from harness.deployment import Deployment
from harness.servers import BROKERS, DATABASES, Redis
from harness.waiting import wait_for_a_core
from tests.system.support import QUICK

DEPLOYMENTS = pytest.StashKey[list]()


def pytest_addoption(parser):
    group = parser.getgroup("system tests")
    group.addoption("--database", choices=DATABASES, default="postgres")
    group.addoption("--broker", choices=BROKERS, default="redis")


def pytest_configure(config):
    config.addinivalue_line("markers", "paired: runs on the chosen database and broker")
    config.addinivalue_line("markers", "any_pair: its subject is neither, so one pair will do")
    config.addinivalue_line("markers", "impatient: a commit waits for the broker as in production")


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    if item.get_closest_marker("system") and hasattr(item.config, "workerinput"):
        wait_for_a_core()


def pytest_itemcollected(item):
    if "broker_name" in item.fixturenames and not item.get_closest_marker("any_pair"):
        item.add_marker("paired")


@pytest.hookimpl(wrapper=True)
def pytest_collection_modifyitems(items):
    """Start the slow tests first. xdist deals two at a time, so a quick one follows each."""
    yield
    slow = [item for item in items if item.get_closest_marker("slow")]
    quick = [item for item in items if item not in slow]
    items[:] = [item for pair in zip_longest(slow, quick) for item in pair if item]


@pytest.fixture(scope="session")
def database_name(pytestconfig):
    return pytestconfig.getoption("database")


@pytest.fixture(scope="session")
def broker_name(pytestconfig):
    return pytestconfig.getoption("broker")


@pytest.fixture(scope="session")
def shared():
    """Gives the server of that name, started once. A database's has a template, `migrated`."""
    with ExitStack() as stack:

        @cache
        def start(name):
            server = stack.enter_context((DATABASES | BROKERS)[name]())
            if name in DATABASES:
                with Deployment(server.create_database("migrated"), "memory://") as site:
                    site.migrate()
            return server

        def shared(name):
            server = start(name)
            server.revive()
            return server

        yield shared


@pytest.fixture
def database(shared, database_name):
    return shared(database_name)


@pytest.fixture
def postgres(shared):
    return shared("postgres")


@pytest.fixture
def redis():
    with Redis() as server:
        yield server


@pytest.fixture
def broker(request, shared, broker_name, monkeypatch):
    if broker_name == "redis":
        return request.getfixturevalue("redis")
    server = shared(broker_name)
    for name, value in server.env.items():  # Tests are its clients too.
        monkeypatch.setenv(name, value)
    queues.remove_all(server)
    return server


@pytest.fixture
def new_database():
    """Makes a database on a server for the length of the test, and returns its URL."""
    with ExitStack() as stack:

        def new_database(server, template=None):
            name = f"site_{uuid4().hex}"
            url = server.create_database(name, template)
            stack.callback(server.drop_database, name)
            stack.callback(server.revive)
            return url

        yield new_database


@pytest.fixture
def watch(request, new_database):
    """Takes a deployment into the test's care: its logs are checked, and it is stopped.

    It asks for `new_database` so that processes end before their databases do.
    """
    sites = request.node.stash.setdefault(DEPLOYMENTS, [])
    with ExitStack() as stack:

        def watch(site):
            sites.append(stack.enter_context(site))
            return site

        yield watch
        assert [error for site in sites for error in site.internal_errors()] == []


@pytest.fixture
def deploy(request, database, broker, new_database, watch):
    """Makes a deployment, with no process started yet."""
    broker.revive()
    patience = {} if request.node.get_closest_marker("impatient") else {"SITE_PATIENT": "1"}

    def deploy(cadence=QUICK, env=None, **celery):
        env = patience | (env or {})
        url = new_database(database, template="migrated")
        return watch(Deployment.on(url, broker, cadence=cadence, celery=celery, env=env))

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
