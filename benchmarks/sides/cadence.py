"""Cadence, on its default settings."""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from typing import Any

import time_machine
from django.core.management.color import no_style
from django.db import connection
from django.db.models import F, Q, QuerySet

from benchmarks.project.tasks import app, ordinary
from benchmarks.record import require
from benchmarks.sides.recurring import DAY, Recurring, key_of
from benchmarks.timing import ahead
from cadence_app import Delay, cancel, delay, delay_many, schedule, unschedule
from cadence_app.core import clock
from cadence_app.dispatch.sweep import sweep
from cadence_app.models import DelayedCall, Schedule
from cadence_app.schedules.stored import identity
from cadence_app.storage import schedule_rows
from cadence_app.storage.backends.rows import column

IS_WAITING = Q(state__in=["pending", "sent", "queued"])
# With "skip" the sweep has the most to do: it looks up each schedule's last run.
POLICIES: dict[str, Any] = {"missed": "latest", "overlap": "skip"}

_onlooker = ThreadPoolExecutor(max_workers=1)


def stored(condition: Q) -> int:
    """Count on another thread's connection, which sees only what was committed."""
    return _onlooker.submit(DelayedCall.objects.filter(condition).count).result()


def daily(hour: int, minute: int = 0) -> dict[str, Any]:
    return POLICIES | {"cron": f"{minute} {hour} * * *"}


class Cadence(Recurring):
    burst = 100_000

    def arm(self, number: int, at: datetime, key: str | None = None) -> Any:
        return delay(ordinary.s(number), at=at, overdue=None, key=key).id

    def arm_many(self, numbers: range, at: datetime) -> None:
        delay_many(Delay(ordinary.s(number), at=at, overdue=None) for number in numbers)

    def cancel(self, handle: Any) -> bool:
        return cancel(handle)

    def waiting(self) -> int:
        return stored(IS_WAITING)

    def release(self, numbers: range) -> None:
        self.release_signatures(map(ordinary.s, numbers))

    def release_signatures(self, signatures: Iterable[Any], partitions: int = 0) -> None:
        # Armed "an hour ago", so that the sweep sends them and the commit does not.
        now = ahead(0)
        with time_machine.travel(ahead(-3600)):
            delay_many(
                Delay(
                    each,
                    at=now,
                    overdue=None,
                    partition=str(n % partitions) if partitions else None,
                )
                for n, each in enumerate(signatures)
            )

    def handed_over(self) -> int:
        return stored(Q(region=0, state__in=["sent", "queued"], wake_at__lte=clock.LATEST))

    def hand_over(self, total: int) -> None:
        sweep()

    def schedule(self, number: int, hour: int) -> object:
        return schedule(ordinary.s(number), key=key_of(number), **daily(hour))

    def unschedule(self, number: int) -> object:
        return unschedule(key_of(number))

    def schedule_many(self, due: dict[int, datetime], *, cron: bool, fired: bool) -> None:
        first = {number: at - DAY * fired for number, at in due.items()}
        number, at = next(iter(first.items()))
        terms = daily(at.hour, at.minute) if cron else POLICIES | {"every": DAY}
        with time_machine.travel(at - DAY, tick=False):
            original = schedule(ordinary.s(number), key=key_of(number), **terms)
        del first[number]
        _copy(schedule_rows.read(connection, [original.id.hex])[0], first)
        if fired:
            with time_machine.travel(max(due.values()) - DAY):
                sweep()
            _finish_what_was_sent(len(due))

    def schedules(self, hour: int | None = None) -> int:
        which = {} if hour is None else {"cron": daily(hour)["cron"]}
        return _onlooker.submit(Schedule.objects.in_force().filter(**which).count).result()

    def clear(self) -> None:
        tables = [model._meta.db_table for model in (DelayedCall, Schedule)]
        connection.ops.execute_sql_flush(connection.ops.sql_flush(no_style(), tables))
        app.control.purge()

    def sweeper(self) -> Callable[[], object]:
        return sweep


def _copy(original: schedule_rows.ScheduleRow, first: dict[int, datetime]) -> None:
    """Through PostgreSQL's `COPY`, since schedules have no bulk path."""
    names = ", ".join(connection.ops.quote_name(column(name)) for name in original._fields)
    with (
        connection.cursor() as cursor,
        cursor.copy(f"COPY {schedule_rows.TABLE} ({names}) FROM STDIN") as copy,
    ):
        for number, at in first.items():
            key, payload, due = key_of(number), f"[[{number}],{{}}]", clock.instant(at)
            row = original._replace(
                id=identity("default", key).id, key=key, payload=payload, size=len(payload)
            )
            anchor = original.every and due - original.every
            copy.write_row(row._replace(anchor=anchor).starting(due))


def _finish_what_was_sent(total: int) -> None:
    """Leave the rows as a worker would, which would take minutes over them."""
    ran = dict.fromkeys(("started_at", "finished_at"), F("armed_at"))
    sent = QuerySet[DelayedCall](DelayedCall).filter(state__in=["sent", "queued"])
    require(
        sent.update(state="done", attempt=1, lane=None, wake_at=None, shelf=None, **ran),
        total,
        "first runs",
    )
    app.control.purge()
