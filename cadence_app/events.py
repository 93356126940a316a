"""One log line for each thing that happens to a call and that someone may need to know.

Arguments stay out of them. Reasons are quoted, so that a line stays one line.
"""

import logging
from collections.abc import Iterable

from cadence_app import clock
from cadence_app.models import State
from cadence_app.models.attempts import Settled
from cadence_app.models.compiled import Row

log = logging.getLogger("cadence_app.calls")


def dropped(rows: Iterable[Row], now: int) -> None:
    for call_id, task, due in rows:
        lateness = (now - due) / clock.SECOND
        log.warning(
            "Dropped %s[%s]: %.3f s late, past its overdue or expires.", task, call_id, lateness
        )


def rejected(rows: Iterable[Row], reason: str) -> None:
    for call_id, task in rows:
        log.error("Failed %s[%s] without starting: %r", task, call_id, reason)


def passed_over(task: str, call_id: object, state: str, reason: str) -> None:
    level = logging.INFO if state == State.SKIPPED else logging.WARNING
    log.log(level, "%s %s[%s]: %s", state.capitalize(), task, call_id, reason)


def looping(task: str, call_id: object, reason: str) -> None:
    log.error("Refused %s[%s]: %s", task, call_id, reason)


def settled(call: Settled) -> None:
    about = (call.task, call.id, call.attempt, call.reason)
    if call.due is not None:
        wait = max(0, call.due - clock.now()) / clock.SECOND
        # Celery logs the traceback of a last attempt only.
        trace = f"\n{call.traceback}" if call.traceback else ""
        log.warning("Retrying %s[%s] after attempt %d (%r) in %.0f s.%s", *about, wait, trace)
    elif call.state == State.FAILED:
        log.error("Failed %s[%s] at attempt %d: %r", *about)
    elif call.state == State.REFUSED:
        log.info("Refused %s[%s] at attempt %d: %r", *about)
