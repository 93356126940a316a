from contextlib import contextmanager
from datetime import timedelta

import pytest
from celery import Celery
from django.core.checks import run_checks
from django.core.exceptions import ImproperlyConfigured
from django.db import connections

from cadence_app.checks import project as checks
from tests.sample.models import Reminder
from tests.sample.tasks import batch, note
from tests.support import MONGODB, arm


def found():
    messages = checks.check_set_up()
    assert all(message.hint for message in messages)
    return [f"{message.id} {message.msg} {message.hint}" for message in messages]


def test_the_example_project_is_clean():
    assert found() == []


@pytest.mark.parametrize(
    ("value", "words"),
    [
        ({"DISCRETNESS": 1}, "Did you mean 'DISCRETENESS'"),
        ({"retention": timedelta(1)}, "Did you mean 'RETENTION'"),
        ({"DISCRETENESS": 5}, "timedelta(seconds=5)"),
        ({"DISCRETENESS": timedelta(seconds=0.5)}, "whole seconds"),
        ({"RETENTION": None}, "timedelta(days=30)"),
        ({"REGION": "0"}, "a rank"),
        ({"REGION": 1, "REGIONS": [0]}, "never be swept"),
        ({"RENAMED": {"a": "b", "b": "c"}}, "its current one"),
        ({"DATABASES": ["nowhere"]}, "aliases from DATABASES"),
        ([], "Make it a dict"),
    ],
)
def test_a_mistake_in_the_setting_is_an_error_with_its_fix(settings, value, words):
    settings.CADENCE = value
    [message] = found()
    assert message.startswith("cadence.E001")
    assert words in message
    with pytest.raises(ImproperlyConfigured):
        arm(note.s("a"))


def test_celerys_stand_in_application_is_not_enough(monkeypatch):
    monkeypatch.setattr(checks, "celery_app", lambda: Celery("default", set_as_current=False))
    assert [message[:12] for message in found()] == ["cadence.E003"]


def test_a_batch_size_must_be_a_count(monkeypatch):
    monkeypatch.setattr(type(batch._get_current_object()), "batch_size", "100")
    assert [message[:12] for message in found()] == ["cadence.E004"]


def test_an_unsupported_database_is_named(monkeypatch):
    monkeypatch.setattr(type(connections["default"]), "vendor", "oracle")
    assert [message[:12] for message in found()] == ["cadence.E005"]


def test_a_router_that_forbids_the_table_is_named(settings):
    class Router:
        def allow_migrate(self, db, app_label, **hints):
            return app_label != "cadence_app"

    settings.DATABASE_ROUTERS = [Router()]
    assert [message[:12] for message in found()] == ["cadence.E006"]


def test_a_foreign_key_to_a_call_is_named(monkeypatch):
    monkeypatch.setattr(Reminder._meta.get_field("call"), "db_constraint", True)
    [message] = found()
    assert message.startswith("cadence.E007 sample.Reminder.call")


def test_the_test_server_and_the_models_pass_the_database_checks(db):
    assert run_checks(databases=["default"]) == []


@contextmanager
def misconfigured(**options):
    """Puts a connection with these OPTIONS in the default one's place."""
    usual = connections["default"]
    changed = {**usual.settings_dict, "OPTIONS": usual.settings_dict["OPTIONS"] | options}
    connections["default"] = odd = type(usual)(changed, "default")
    odd._connection_pools = {}
    try:
        yield [f"{each.id} {each.msg}" for each in checks.check_server(databases=["default"])]
    finally:
        odd.close_pool() if MONGODB else odd.close()
        connections["default"] = usual


if connections["default"].vendor == "mysql":

    def test_an_isolation_level_that_could_double_a_key_is_refused(transactional_db):
        with misconfigured(isolation_level="repeatable read") as [message]:
            assert message.startswith("cadence.E008 Calls need MySQL's READ COMMITTED")
            with pytest.raises(ImproperlyConfigured, match="isolation_level"):
                arm(note.s("a"), key="k")


if MONGODB:

    @pytest.mark.parametrize(
        ("options", "words"),
        [({"readPreference": "secondaryPreferred"}, "primary"), ({"w": 0}, "acknowledge")],
    )
    def test_a_client_that_may_not_see_its_own_writes_is_refused(db, options, words):
        with misconfigured(**options) as [message]:
            assert message.startswith("cadence.E008")
            assert words in message
