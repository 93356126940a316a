"""The Celery app and its targets, which do little but write to the record."""

import os
import time
from typing import Any

from celery import Celery, signals
from django.db import connection

from benchmarks import record
from benchmarks.environment import BROKER_URL, CELERY, SIDE

app = Celery("benchmarks", broker=BROKER_URL)
app.conf.update(CELERY)
app.set_default()
if SIDE in {"clocked", "redbeat"}:
    # These schedulers find new calls by polling, by default every 5 s and every 5 minutes.
    app.conf.beat_max_loop_interval = 0.1
    app.conf.update(redbeat_redis_url=BROKER_URL, redbeat_lock_key=None)


@app.task
def ordinary(number: int, padding: str = "") -> None:
    record.write([number])


@app.task
def querying(number: int) -> None:
    with connection.cursor() as cursor:
        cursor.execute("SELECT 1")
    record.write([number])


@app.task
def sleeping(number: int, seconds: float) -> None:
    record.write([number])
    time.sleep(seconds)


@app.task
def urgent(number: int) -> None:
    record.write([number])


@app.task(batch_size=1000)
def batched(calls: list[Any]) -> None:
    record.write(call.args[0] for call in calls)


@signals.beat_init.connect
def announce_beat(**kwargs: Any) -> None:
    # Logging at the level that has beat's own greeting would log every call too.
    os.write(1, b"beat is ready\n")
