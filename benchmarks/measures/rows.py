"""Large tables, made inside the database by copying a row that Cadence itself wrote."""

from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from typing import Any

import time_machine
from django.core.management.color import no_style
from django.db import connection

from benchmarks.project.tasks import app
from benchmarks.record import require
from benchmarks.sides.base import count
from benchmarks.sides.cadence import TABLE
from benchmarks.sides.on_celery import broker
from benchmarks.timing import ahead, tomorrow
from cadence_app import Refused, delay
from cadence_app.models import DelayedCall
from cadence_app.testing import Timeline

# What differs from copy to copy: an id that ascends as real ones do, and times 10 ms apart.
VARIED = {
    "_id": "(left(replace(_id::text, '-', ''), 20) || lpad(to_hex(n), 12, '0'))::uuid",
    "due_at": "due_at + n * 10000",
    "wake_at": "wake_at + n * 10000",
}


@app.task
def finish(refuse: bool) -> None:
    if refuse:
        raise Refused("ASKED_TO")


def clear() -> None:
    """No calls and no messages."""
    tables = connection.ops.sql_flush(no_style(), [TABLE])
    connection.ops.execute_sql_flush(tables)
    broker.flushall()


def fill(state: str, total: int, *, age: timedelta = timedelta(0)) -> None:
    """Leave nothing but `total` calls that are "pending", or were "done" or "refused" `age` ago."""
    clear()
    original = _original(state, age)
    half = total // 2
    with ThreadPoolExecutor() as pool:
        list(pool.map(_copy, [original] * 2, [1, half + 1], [half, total - 1]))
    with connection.cursor() as cursor:
        # Now, or the server would do them during the measure.
        cursor.execute(f"VACUUM ANALYZE {TABLE}")
        cursor.execute("CHECKPOINT")
    expect(state, total)


def expect(state: str, total: int) -> None:
    require(count(f"{TABLE} WHERE state = '{state}'"), total, f"{state} calls")


def _original(state: str, age: timedelta) -> Any:
    if state == "pending":
        return delay(finish.s(False), at=tomorrow(), overdue=None).id
    with time_machine.travel(ahead(0) - age), Timeline() as timeline:
        call = delay(finish.s(state == "refused"), after=timedelta(minutes=1), overdue=None)
        timeline.advance(minutes=1)
    return call.id


def _copy(original: Any, first: int, last: int) -> None:
    columns = [str(field.column) for field in DelayedCall._meta.concrete_fields]
    names = [connection.ops.quote_name(column) for column in columns]
    values = map(VARIED.get, columns, names)
    with connection.temporary_connection() as cursor:
        cursor.execute(
            f"INSERT INTO {TABLE} ({', '.join(names)}) SELECT {', '.join(values)} "
            f"FROM {TABLE}, generate_series(%s::bigint, %s::bigint) AS n WHERE _id = %s",
            [first, last, original],
        )
