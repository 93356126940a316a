"""A target that notes everything that Celery tells it, to compare a message with a slice."""

import os
import signal
import time
from typing import Any

from celery import Task, shared_task, signals

from harness.site.tasks import attempt, note, wait_at

REQUEST = (
    *("args", "kwargs", "retries", "headers", "timelimit", "called_directly", "is_eager"),
    *("ignore_result", "parent_id", "hostname", "task", "callbacks", "errbacks", "stamps"),
)


class Observed(Task):
    def before_start(self, task_id: str, args: Any, kwargs: Any) -> None:
        note("end", args[0], "before_start")

    def on_success(self, result: Any, task_id: str, args: Any, kwargs: Any) -> None:
        note("end", args[0], "on_success")

    def on_retry(self, error: Exception, task_id: str, args: Any, *_: Any) -> None:
        note("end", args[0], "on_retry")

    def on_failure(self, error: Exception, task_id: str, args: Any, *_: Any) -> None:
        note("end", args[0], f"on_failure {type(error).__name__}")

    def after_return(self, state: str, result: Any, task_id: str, args: Any, *_: Any) -> None:
        note("end", args[0], f"after_return {state}")


@shared_task(name="observed", base=Observed, bind=True)
def observed(self: Task, label: str, how: str) -> str:
    request, delivery = self.request, self.request.delivery_info
    seen = {name: request.get(name) for name in REQUEST}
    seen |= {name: delivery[name] for name in ("routing_key", "priority")}
    seen["ids"] = len({request.id, request.root_id, request.correlation_id})
    note("start", label, {"request": seen, "id": request.id})
    if how == "retries" and not request.retries:
        raise self.retry(countdown=0)
    if how == "fails":
        raise ValueError(label)
    if how == "hangs":
        wait_at(label)
    return how


@shared_task(name="observed_link")
def link(result: str) -> None:
    note("end", "links", result)


@shared_task(name="observed_errback")
def errback(request: Any, error: Exception, traceback: str | None) -> None:
    note("end", request.args[0], f"errback {type(error).__name__}")


@shared_task(name="brief")
def brief(label: str, how: str = "") -> None:
    """Takes no time, unless it is told to."""
    note("start", label)
    if how == "dies":
        os.kill(os.getpid(), signal.SIGKILL)
    if how == "hangs" and attempt() == 1:
        wait_at("all")
    if how == "dawdles":
        time.sleep(0.005)


def note_signal(sender: Any, signal: Any, **_: Any) -> None:
    if getattr(sender, "name", None) == "observed" and sender.request.args:
        note("end", sender.request.args[0], signal.name)


for name in "prerun", "postrun", "success", "retry", "failure":
    getattr(signals, f"task_{name}").connect(note_signal)


@signals.before_task_publish.connect
def add_header(sender: str, headers: dict[str, Any], **_: Any) -> None:
    if sender == "observed":
        headers["added"] = "by a receiver"
