import pytest
from django.core import serializers
from django.core.management import call_command
from django.db import connection
from django.test import override_settings

from cadence_app.models import DelayedCall, Mark, Schedule
from tests.sample.tasks import labels, note
from tests.support import DAY, HOUR, MINUTE, arm


@pytest.mark.django_db(databases=["default", "other"])
def test_the_migrations_match_the_models():
    call_command("makemigrations", "cadence_app", "--check", "--dry-run")


@pytest.mark.parametrize("format", ["json", "xml"])
def test_calls_survive_dumpdata_and_loaddata(timeline, format):
    timeline.jump(microseconds=1000 - timeline.now.microsecond % 1000)  # JSON keeps milliseconds.
    arm(note.s("a"), key="k", overdue=MINUTE, expires=timeline.now + DAY)
    before = list(DelayedCall.objects.values())
    dump = serializers.serialize(format, DelayedCall.objects.all())
    DelayedCall.objects.all().delete()

    for each in serializers.deserialize(format, dump):
        each.save()
    assert list(DelayedCall.objects.values()) == before
    timeline.advance(HOUR)
    assert labels() == ["a"]


def test_the_migrations_can_be_undone_and_made_again(committing):
    call_command("migrate", "cadence_app", "zero", verbosity=0)
    assert not [name for name in connection.introspection.table_names() if "cadence_app" in name]
    call_command("migrate", "cadence_app", verbosity=0)
    arm(note.s("a"), key="k")
    committing.advance(HOUR)
    assert labels() == ["a"]


# The first release ran on no other database.
RELEASED = ["0001", "0002"] if connection.vendor in ("postgresql", "sqlite") else ["0002"]


@pytest.mark.parametrize("released", RELEASED)
def test_a_call_stored_under_an_earlier_migration_survives_the_rest(committing, released):
    call = arm(note.s("old"), key="k")
    before = list(DelayedCall.objects.values())
    call_command("migrate", "cadence_app", released, verbosity=0)
    call_command("migrate", "cadence_app", verbosity=0)

    assert list(DelayedCall.objects.values()) == before
    assert arm(note.s("new"), key="k", on_conflict="keep").id == call.id
    committing.advance(HOUR)
    assert labels() == ["old"]


def test_tables_that_are_made_without_migrations_work(committing, settings):
    """As under pytest-django's --no-migrations."""
    call_command("migrate", "cadence_app", "zero", verbosity=0)
    with override_settings(MIGRATION_MODULES={**settings.MIGRATION_MODULES, "cadence_app": None}):
        call_command("migrate", run_syncdb=True, verbosity=0)
    try:
        for key in ("k", "k", "K"):
            arm(note.s(key), key=key)
        committing.advance(HOUR)
        assert labels() == ["k", "K"]
    finally:
        with connection.schema_editor() as editor:
            editor.delete_model(DelayedCall)
            editor.delete_model(Mark)
            editor.delete_model(Schedule)
        call_command("migrate", "cadence_app", verbosity=0)
