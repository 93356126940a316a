"""django-celery-beat: a delayed call is a one-off periodic task on a clocked schedule."""

from datetime import datetime
from typing import Any
from uuid import uuid4

from django.db import transaction
from django_celery_beat.models import ClockedSchedule, PeriodicTask, PeriodicTasks

from benchmarks.project.tasks import ordinary
from benchmarks.sides.base import count
from benchmarks.sides.on_celery import OnCelery


class Clocked(OnCelery):
    singles = 200
    bulk = 10_000
    # Its scheduler compares every loaded entry on every tick: its rate falls as a burst grows.
    burst = 2000
    hand_overs = 1000
    scheduler = "django_celery_beat.schedulers:DatabaseScheduler"

    @transaction.atomic
    def arm(self, number: int, at: datetime, key: str | None = None) -> Any:
        task = _task(number, ClockedSchedule.objects.create(clocked_time=at), key)
        task.save()
        return task

    @transaction.atomic
    def arm_many(self, numbers: range, at: datetime) -> None:
        clock = ClockedSchedule.objects.create(clocked_time=at)
        tasks = [_task(number, clock) for number in numbers]
        PeriodicTask.objects.bulk_create(tasks, batch_size=2000)
        PeriodicTasks.update_changed()

    def cancel(self, handle: Any) -> None:
        handle.delete()

    @transaction.atomic
    def release(self, numbers: range) -> None:
        # Its best case. A spent entry left in the table sets off a full reload for every call.
        PeriodicTask.objects.all().delete()
        super().release(numbers)

    def waiting(self) -> int:
        return count(f"{PeriodicTask._meta.db_table} WHERE enabled AND one_off")


def _task(number: int, clock: Any, key: str | None = None) -> Any:
    name = key or uuid4().hex
    return PeriodicTask(
        name=name, task=ordinary.name, args=f"[{number}]", clocked=clock, one_off=True
    )
