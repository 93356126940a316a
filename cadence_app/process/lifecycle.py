"""Holds this process's service, which its server starts, interrupts and finishes."""

import threading

from cadence_app.core.forks import register_at_fork
from cadence_app.process.declared import Kind
from cadence_app.process.flag import Flag
from cadence_app.process.service import Service
from cadence_app.process.work import log

#: The exit status on which gunicorn and uvicorn stop, instead of replacing the worker.
FAILED_TO_START = 3

current: Service | None = None


def begin(kind: Kind, *also_interrupted_by: Flag, status: int = FAILED_TO_START) -> None:
    """Start serving, or exit with `status` if a `@before` step fails."""
    global current
    if current:
        return
    current = Service(kind, *also_interrupted_by)
    if not current.start():
        current = None
        log.critical("Start-up is aborted, because a @before step did not finish.")
        raise SystemExit(status)
    # `atexit` is too late, because by then no executor takes work, and async code and delay() need
    # one.
    threading._register_atexit(finish)  # type: ignore[attr-defined]


def interrupt() -> None:
    if current:
        current.interrupt()


def finish() -> None:
    if current:
        current.finish()


def _forget() -> None:
    global current
    current = None


register_at_fork(after_in_child=_forget)
