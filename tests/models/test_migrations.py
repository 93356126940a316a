import pytest
from django.core import serializers
from django.core.management import call_command

from cadence_app.models import DelayedCall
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
