"""Targets. Each takes a label first, and writes what it does to the record."""

import ctypes
import os
import signal
import time
from contextvars import ContextVar
from datetime import timedelta
from typing import Any

from celery import Task, shared_task
from celery._state import _task_stack

from cadence_app import Refused, current_call, periodic, pulse
from harness.record import Event, Kind, Record
from harness.site.models import Document
from harness.waiting import wait_for

record = Record.of_this_process()
tenant: ContextVar[str | None] = ContextVar("tenant", default=None)


def note(kind: Kind, label: str, detail: object = None, call: Any = None) -> None:
    call = call or current_call()
    about: dict[str, Any] = {}
    if call is not None:
        about = {"call": str(call.id), "attempt": call.attempt, "due": call.due_at.timestamp()}
    record.write(Event(kind=kind, label=label, detail=detail, sliced=len(_task_stack) > 1, **about))


def wait_at(gate: str) -> None:
    wait_for(lambda: record.released(gate), f"the gate {gate}", timeout=600)


def attempt() -> int:
    call = current_call()
    return call.attempt if call else 0


@shared_task(name="work")
def work(label: str, seconds: float = 0) -> None:
    note("start", label)
    time.sleep(seconds)
    note("end", label)


@shared_task(name="hold")
def hold(label: str) -> None:
    """Runs until its label is released."""
    note("start", label)
    wait_at(label)
    note("end", label)


@shared_task(name="hold_each")
def hold_each(label: str, refuses_at: int) -> None:
    """Each attempt runs until `<label>-<attempt>` is released. One of them then refuses."""
    note("start", label)
    wait_at(f"{label}-{attempt()}")
    note("end", label)
    if attempt() == refuses_at:
        raise Refused(label)


@shared_task(name="hog")
def hog(label: str, seconds: int) -> None:
    note("start", label)
    ctypes.PyDLL(None).sleep(seconds)  # PyDLL keeps the GIL throughout the call.
    note("end", label)


@shared_task(name="fail")
def fail(label: str) -> None:
    note("start", label)
    raise ValueError(label)


@shared_task(name="kill_child")
def kill_child(label: str) -> None:
    note("start", label)
    os.kill(os.getpid(), signal.SIGKILL)


@shared_task(name="kill_worker")
def kill_worker(label: str) -> None:
    note("start", label)
    os.killpg(os.getpgrp(), signal.SIGKILL)


@shared_task(name="retry", bind=True)
def retry(self: Task, label: str, rounds: int, countdown: float) -> None:
    note("start", label, {"rounds": rounds, "retries": self.request.retries})
    if rounds:
        raise self.retry(args=(label, rounds - 1, countdown), countdown=countdown)
    note("end", label)


@shared_task(name="echo")
def echo(label: str, *args: object, **kwargs: object) -> None:
    note("start", label, repr((args, kwargs)))


@shared_task(name="declared", bind=True, queue="declared", priority=3, time_limit=2)
def declared(self: Task, label: str) -> None:
    """Notes how it was delivered, then outstays its time limit."""
    delivery = self.request.delivery_info
    note("start", label, {"queue": delivery["routing_key"], "priority": delivery["priority"]})
    wait_at(label)


@shared_task(name="read")
def read(label: str, document: int) -> None:
    note("start", label, Document.objects.get(pk=document).text)


@shared_task(name="batch", batch_size=10)
def batch(calls: list[Any]) -> None:
    """Each call's keywords say what to do with it: `seconds`, `held` or `bad`."""
    for call in calls:
        note("start", call.args[0], {"size": len(calls)}, call)
    for call in calls:
        time.sleep(call.kwargs.get("seconds", 0))
        if call.kwargs.get("held"):
            wait_at(call.args[0])
        if call.kwargs.get("bad"):
            call.fail(ValueError(call.args[0]))
    for call in calls:
        note("end", call.args[0], call=call)


if "SITE_OLD_RELEASE" not in os.environ:

    @shared_task(name="added")
    def added(label: str) -> None:
        note("start", label)


@shared_task(name="whose")
def whose(label: str) -> None:
    note("start", label, tenant.get())


@shared_task(name="sliced")
def sliced(n: int, i: int) -> None:
    note("start", "sliced", [n, i])


if "SITE_PULSE" in os.environ:
    pulse(cycle=timedelta(seconds=3), intervals=3)(sliced)

if declared_arguments := os.environ.get("SITE_PERIODIC"):
    periodic(
        cron="* * * * * *", missed="catch_up", overlap="queue", args=declared_arguments.split()
    )(work)
