"""django-celery-beat: a delayed call is a one-off periodic task on a clocked schedule."""

from datetime import datetime
from typing import Any
from uuid import uuid4

from django.db import connection, transaction
from django_celery_beat.models import (
    ClockedSchedule,
    CrontabSchedule,
    IntervalSchedule,
    PeriodicTask,
    PeriodicTasks,
)

from benchmarks.project.tasks import app, ordinary
from benchmarks.sides.base import count
from benchmarks.sides.recurring import DAY, Recurring, key_of


class Clocked(Recurring):
    singles = 200
    bulk = 10_000
    # Its scheduler compares every loaded entry on every tick: its rate falls as a burst grows.
    burst = 2000
    hand_overs = all_due = 1000
    held = 5000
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

    @transaction.atomic
    def schedule(self, number: int, hour: int) -> object:
        values = _target(number) | {"crontab": _crontab(hour)}
        return PeriodicTask.objects.update_or_create(name=key_of(number), defaults=values)

    def unschedule(self, number: int) -> object:
        return PeriodicTask.objects.filter(name=key_of(number)).delete()

    @transaction.atomic
    def schedule_many(self, due: dict[int, datetime], *, cron: bool, fired: bool) -> None:
        at = min(due.values())
        when = {"crontab": _crontab(at.hour, at.minute)} if cron else {"interval": _daily()}
        shared = when | {"total_run_count": int(fired)}
        tasks = [
            PeriodicTask(name=key_of(number), last_run_at=at - DAY, **_target(number), **shared)
            for number, at in due.items()
        ]
        PeriodicTask.objects.bulk_create(tasks, batch_size=2000)
        PeriodicTasks.update_changed()

    def schedules(self, hour: int | None = None) -> int:
        which = "true" if hour is None else f"crontab_id = {_crontab(hour).pk}"
        return count(f"{PeriodicTask._meta.db_table} WHERE task = '{ordinary.name}' AND {which}")

    def clear(self) -> None:
        with connection.cursor() as cursor:  # The ORM would send a signal for each.
            cursor.execute(f"TRUNCATE {PeriodicTask._meta.db_table}")
        app.control.purge()


def _crontab(hour: int, minute: int = 0) -> Any:
    return CrontabSchedule.objects.get_or_create(minute=str(minute), hour=str(hour))[0]


def _daily() -> Any:
    return IntervalSchedule.objects.get_or_create(every=1, period=IntervalSchedule.DAYS)[0]


def _target(number: int) -> dict[str, Any]:
    return {"task": ordinary.name, "args": f"[{number}]"}


def _task(number: int, clock: Any, key: str | None = None) -> Any:
    name = key or uuid4().hex
    return PeriodicTask(name=name, clocked=clock, one_off=True, **_target(number))
