"""The tasks that the stored calls name. Released code imports this too, so it uses only the manual.

Each takes a label first, and writes its start to the record in `SITE_DIRECTORY`.
"""

from contextvars import ContextVar
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from uuid import UUID

from celery import shared_task

from cadence_app import Refused, current_call, periodic, pulse
from harness.record import Event, Record

#: When the rows and messages were captured.
CAPTURED = datetime(2026, 3, 2, 12, 10, 0, 123456, UTC)
OWNER = UUID("0b6e4f0c-3c1d-4d55-9a43-7f2f6a1d9e10")
TYPED = (Decimal("19.90"), OWNER, CAPTURED, {"text": "é\0😀", "list": [1.5, None, 2**70]})

tenant = ContextVar("tenant", default=None)


def started(label, call, args=(), kwargs=None):
    detail = {"args": repr(tuple(args)), "kwargs": repr(kwargs or {}), "tenant": tenant.get()}
    attempt = call.attempt if call else None
    event = Event(kind="start", label=label, attempt=attempt, detail=detail)
    Record.of_this_process().write(event)


@shared_task(name="released.note")
def note(label, *args, **kwargs):
    started(label, current_call(), args, kwargs)


@shared_task(name="released.batch", batch_size=10)
def batch(calls):
    for call in calls:
        started(call.args[0], call, call.args[1:], call.kwargs)


@shared_task(name="released.fail_once")
def fail_once(label):
    started(label, current_call())
    if current_call().attempt == 1:
        raise ValueError("The first attempt fails.")


@shared_task(name="released.refuse")
def refuse(label):
    raise Refused("NOT_NOW")


@shared_task(name="released.slice")
def one_slice(n, i):
    started(f"pulse {i}/{n}", current_call())


def declare():
    """Declare the schedules in code. On import they would arm calls in every other test."""
    periodic(key="declared", args=["declared"], cron="30 * * * *", missed="latest", overlap="skip")(
        note
    )
    pulse(key="pulse", cycle=timedelta(days=1), intervals=24)(one_slice)
