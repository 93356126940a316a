"""Targets that note what Celery's hooks are told. A deployment lists this in `imports`."""

import asyncio
import os
import signal
from typing import Any

from celery import Task, shared_task

from cadence_app import Refused
from harness.record import Record
from harness.site.models import Document
from harness.site.tasks import attempt, note, wait_at


class Hooked(Task):
    def on_failure(self, error: Exception, task_id: str, args: Any, *_: Any) -> None:
        note("end", args[0], f"on_failure {type(error).__name__}")

    def on_success(self, result: Any, task_id: str, args: Any, *_: Any) -> None:
        if args[1] == "dies after":
            os.kill(os.getpid(), signal.SIGKILL)


@shared_task(name="errback_that_dies")
def errback_that_dies(request: Any, error: Exception, traceback: str | None) -> None:
    """The first time, it kills its process. Otherwise it takes as long as it is kept waiting."""
    label = request.args[0]
    note("start", f"errback of {label}")
    if label == "dies" and len(Record.of_this_process().starts(f"errback of {label}")) == 1:
        os.kill(os.getpid(), signal.SIGKILL)
    wait_at("errbacks")
    note("end", label, "errback")


@shared_task(name="errback")
def errback(request: Any, error: Exception, traceback: str | None) -> None:
    note("end", request.args[0], f"errback {type(error).__name__}")


@shared_task(name="falter", base=Hooked, bind=True)
def falter(self: Task, label: str, how: str, times: int = 1) -> str:
    """Notes its stored state, and goes wrong in its first attempts."""
    note("start", label, self.backend.get_state(self.request.id))
    if attempt() <= times:
        if how == "refuses":
            raise Refused(label)
        if how == "dies":
            os.kill(os.getpid(), signal.SIGKILL)
        wait_at(label)
    return label


@shared_task(name="awaits", bind=True)
async def awaits(self: Task, label: str, seconds: float = 0) -> None:
    note("start", label)
    try:
        await asyncio.sleep(seconds)
    finally:
        note("end", label, await Document.objects.acount())
    if not self.request.retries:
        raise self.retry(countdown=0)


@shared_task(name="shows_header", bind=True)
def shows_header(self: Task, label: str) -> None:
    note("start", label, self.request.headers["cadence"])
