from importlib.util import find_spec

import pytest
from django.contrib.contenttypes.models import ContentType
from django.core.management.commands import flush
from django.db import connections
from hypothesis import HealthCheck, settings

from cadence_app.celeryapp import registry
from cadence_app.dispatch.scheduler import declared
from cadence_app.storage import on_commit
from cadence_app.testing import Timeline
from project.celery import app
from tests.sample import tasks
from tests.support import MONGODB, SQLITE

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    # Logic is searched in depth on SQLite. A server's own statements show in fewer examples.
    max_examples=100 if SQLITE else 25,
    deadline=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption(
        "--require-beat", action="store_true", help="fail if django-celery-beat is not installed"
    )


def pytest_configure(config):
    if config.getoption("require_beat") and not find_spec("django_celery_beat"):
        raise pytest.UsageError("django-celery-beat is not installed. Install the extra `beat`.")


def pytest_collection_modifyitems(config, items):
    for marker, applies in ("beat", find_spec("django_celery_beat")), ("sqlite", SQLITE):
        if not applies:
            config.hook.pytest_deselected(items=[i for i in items if i.get_closest_marker(marker)])
            items[:] = [item for item in items if not item.get_closest_marker(marker)]


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    """Escape the lone surrogates in captured output, which xdist cannot send to its controller."""
    report = yield
    report.sections = [
        (title, text.encode(errors="backslashreplace").decode()) for title, text in report.sections
    ]
    return report


@pytest.fixture(scope="session")
def django_db_setup(django_db_setup):
    """Keep the flush cheap that follows a test that commits, as every test on MongoDB does."""
    with pytest.MonkeyPatch.context() as patch:
        forget = ContentType.objects.clear_cache
        patch.setattr(flush, "emit_post_migrate_signal", lambda *_: forget())
        if MONGODB:
            patch.setattr(type(connections["default"].ops), "execute_sql_flush", _empty_together)
        yield


def _empty_together(operations, collections):
    from pymongo import DeleteMany  # Not in the extra that `make test` installs.

    database = operations.connection.database
    deletes = [DeleteMany({}, namespace=f"{database.name}.{name}") for name in collections]
    database.client.bulk_write(deletes)


@pytest.fixture
def start():
    """When a timeline starts: now, unless a test's directory says otherwise."""


@pytest.fixture(autouse=True)
def declarations(monkeypatch):
    """The shop's are put aside, or they would arm calls in every test. This gives them."""
    registry.import_tasks(app)
    shop = declared.declarations
    monkeypatch.setattr(declared, "declarations", [])
    return shop


@pytest.fixture
def timeline(db, monkeypatch, start):
    """A timeline on which nothing commits, so that only sweeps send new calls."""
    if MONGODB:  # Where a test has no transaction around it.
        monkeypatch.setattr(on_commit.CallsHook, "__call__", lambda _: None)
    with Timeline(start) as timeline:
        yield timeline


@pytest.fixture
def committing(transactional_db, start):
    """A timeline on which transactions really commit, so that near calls go out at once."""
    with Timeline(start) as timeline:
        yield timeline


@pytest.fixture(autouse=True)
def _no_runs_yet():
    tasks.runs.clear()
    tasks.actions.clear()


@pytest.fixture
def celery_conf():
    """Sets Celery settings until the test ends."""
    before = {}

    def apply(changes):
        app.conf.update(changes)
        app.amqp.flush_routes()
        app.amqp.router = app.amqp.Router()

    def change(**changes):
        before.update({key: app.conf[key] for key in changes if key not in before})
        apply(changes)

    yield change
    apply(before)
