from io import StringIO

from django.core.management import call_command
from django.utils import timezone
lazy from django_celery_beat.models import ClockedSchedule, PeriodicTask
lazy from django_celery_beat.schedulers import ModelEntry

from project.celery import app
from tests.support import HOUR


def clocked(name="row", after=HOUR, at=None, **fields):
    """Without `save()`, whose checks bulk inserts and raw SQL pass by."""
    when = ClockedSchedule.objects.create(clocked_time=at or timezone.now() + after)
    fields = {"task": "echo", "one_off": True, **fields}
    PeriodicTask.objects.bulk_create([PeriodicTask(name=name, clocked=when, **fields)])
    return PeriodicTask.objects.get(name=name)


def dry_run(*options):
    out = StringIO()
    call_command("cadence", "import-beat", "--overdue=none", *options, stdout=out)
    return out.getvalue()


def apply(*options):
    return dry_run("--apply", *options)


def enabled():
    return sorted(PeriodicTask.objects.filter(enabled=True).values_list("name", flat=True))


def beat_would_send(name="row"):
    return ModelEntry(PeriodicTask.objects.get(name=name), app).is_due()[0]
