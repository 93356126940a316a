import json
import multiprocessing
import os
import signal
import threading
import time
from contextlib import suppress
from datetime import timedelta
from pathlib import Path

from asgiref.sync import sync_to_async
from celery import shared_task
from django.db import connection
from django.utils import timezone, translation

from cadence_app import ReadOnly, current_call, process, read_only
from cadence_app.core.readonly import require_writable
from harness.waiting import wait_for

DIRECTORY = Path(os.environ["DIRECTORY"])
HOUR = timedelta(hours=1)
buffer = []


def note(event, value=None):
    with (DIRECTORY / "events").open("a") as events:
        events.write(json.dumps([event, os.getpid(), value]) + "\n")


def session():
    with connection.cursor() as cursor:
        cursor.execute("SELECT pg_backend_pid()")
        return cursor.fetchone()[0]


@process.before
def check():
    time.sleep(float(os.environ.get("BEFORE_TAKES", 0)))
    if (DIRECTORY / "broken").exists():
        raise RuntimeError("The schema is too old")
    note("before", session())


@process.loop(every=timedelta(seconds=0.2))
def tick():
    note("tick", session())


@process.loop(every=HOUR)
def doze():
    note("dozing")
    try:
        while True:
            with suppress(Exception):
                process.sleep(HOUR)
    finally:
        note("woken")


@process.loop(every=HOUR, final=True)
async def flush():
    await sync_to_async(session)()
    while buffer:
        note("flushed", buffer.pop())


def look_around():
    writable = False
    with suppress(ReadOnly):
        require_writable("look")
        writable = True
    zone = timezone.get_current_timezone_name()
    note("context", [translation.get_language(), zone, writable, current_call()])


def slow():
    time.sleep(0.5)
    buffer.append("spawned while draining")


def spawn_in_a_fork():
    try:
        process.spawn(note, "spawned in a fork")
    except process.NotServing:
        note("fork refused", threading.active_count())
    signal.raise_signal(signal.SIGTERM)  # The server's handler is inherited, and ours with it.


@shared_task(name="act")
def act(action):
    note("acting", action)
    if action == "context":
        with translation.override("de"), timezone.override("Asia/Tokyo"), read_only():
            process.spawn(look_around)
    elif action == "drain":
        wait_for((DIRECTORY / "go on").exists, "leave to go on")
        buffer.append("last request")
        process.spawn(slow)
    elif action == "hang":
        buffer.append("beside stuck work")
        process.spawn(time.sleep, 3600)
    elif action == "sleep":
        process.sleep(HOUR)
    elif action == "fork":
        child = multiprocessing.get_context("fork").Process(target=spawn_in_a_fork)
        child.start()
        child.join()
        process.sleep(0)
    note("acted", action)
