"""Makes a worker's task events tell the truth about a call's message.

Celery announces a start when a pool accepts a message, which is before the guard has seen it. So
the main process holds that event back, and whichever process ran the guard sends it.
"""

import logging
import time
from collections.abc import Callable
from functools import partial
from typing import Any

from celery.worker.request import Request
from django.db import connections

from cadence_app import patches
from cadence_app.celeryapp import call_header, ends
from cadence_app.celeryapp.call_header import CallHeader
from cadence_app.models import DelayedCall, State
from cadence_app.storage import reports
from cadence_app.storage.connection import internal_connection
from cadence_app.worker import parent
from cadence_app.worker.background import background

log = logging.getLogger(__name__)

#: The key in a request by which the main process says that it sends task events just now.
WANTED = f"{call_header.NAME}_events"
NOTE_EVERY_SECONDS = 600

_next_note: dict[str, float] = {}


def received(sender: Any, request: Request, **_: Any) -> None:
    events = request.eventer
    if not (events and events.enabled) or (events.groups and "task" not in events.groups):
        return
    header = parent.header_in(request.request_dict)
    if header is None or header.alias not in connections.settings or not request.task.send_events:
        return
    request.request_dict[WANTED] = True
    patches.install_in_request(request, send_event=_unless_a_start)
    if (now := time.monotonic()) >= _next_note.get(header.alias, 0):
        _next_note[header.alias] = now + NOTE_EVERY_SECONDS
        background.submit(partial(_note_events, header.alias), 0)


def _note_events(alias: str) -> None:
    with internal_connection(alias) as using:
        reports.note_events(using)


def _unless_a_start(original: Callable[..., None], kind: str, **fields: Any) -> None:
    if kind != "task-started":
        original(kind, **fields)


def announce(header: CallHeader, task_id: str, hostname: str | None, started: bool) -> None:
    """Send the start of a message that was admitted, or the end of one whose call has ended."""
    try:
        if started:
            ends.send_event("task-started", task_id, hostname)
        elif header.batch:  # No other message will have its task id.
            ends.send_revoked(task_id, hostname, expired=False)
        elif not ends.are_watched():  # If they are, a sweep reports the end.
            with internal_connection(header.alias) as using:
                call = DelayedCall.objects.using(using).filter(pk=task_id, attempt=0)
                state = call.values_list("state", flat=True).first()
            if state in (State.CANCELLED, State.DROPPED):
                ends.send_revoked(task_id, hostname, expired=state == State.DROPPED)
    except Exception as error:
        log.warning("An event about the task %s was not sent: %r", task_id, error)
