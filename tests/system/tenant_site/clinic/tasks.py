from celery import shared_task
from django.db import connection

from harness.record import Event, Record
from tests.system.tenant_site.clinic.models import Visit


@shared_task(name="remind")
def remind(label, pk):
    detail = [connection.tenant.name, Visit.objects.get(pk=pk).patient]
    Record.of_this_process().write(Event(kind="start", label=label, detail=detail))
