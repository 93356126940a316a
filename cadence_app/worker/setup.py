"""Makes a Celery worker's process one that runs calls. No other process imports this module."""

from typing import Any

from celery import Celery, signals

from cadence_app import patches
from cadence_app.core import clock
from cadence_app.core.conf import conf
from cadence_app.storage.connection import close_internal_connections, in_worker
from cadence_app.worker import drain_requests, parent, task_events
from cadence_app.worker.background import background
from cadence_app.worker.prefetch import HeldCalls
from cadence_app.worker.tracer import GuardedTracer


def set_up(app: Celery) -> None:
    """Run this once in the main process. A forked child inherits it, and a spawned one does not."""
    patches.install_in_worker(
        app, guard=GuardedTracer, is_call=parent.is_call, on_child_lost=parent.child_lost
    )
    app.steps["consumer"].add(HeldCalls)
    signals.worker_ready.connect(_watch_children)
    signals.task_received.connect(task_events.received)
    signals.task_received.connect(drain_requests.received)
    signals.task_unknown.connect(_return_unknown_task)
    signals.task_revoked.connect(_cancel_revoked)
    in_worker.set()


def shut_down() -> None:
    """Write what the background thread has not written yet."""
    background.flush()
    close_internal_connections()


def _watch_children(sender: Any, **_: Any) -> None:
    if "prefork" in type(sender.pool).__module__:
        # The parent seldom needs a connection, and must not have one to pass on when it forks.
        background.on_idle = close_internal_connections
        background.submit(parent.renew_children, conf().heartbeat / clock.SECOND)


def _return_unknown_task(message: Any, **_: Any) -> None:
    if parent.header_in(message.headers):  # Any other message may have any body.
        parent.unknown_task(message.headers, message.payload[0])


def _cancel_revoked(request: Any, **_: Any) -> None:
    if header := parent.header_in(request):
        parent.revoked(header, header.ids(request.id, request.args))
