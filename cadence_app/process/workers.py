"""Ties the life of a process to that of its Celery worker."""

import os
from typing import Any

from celery.app.defaults import DEFAULTS
from celery.concurrency import get_implementation
from celery.worker import state

from cadence_app import patches
from cadence_app.process import declared, lifecycle
from cadence_app.process.flag import Flag

#: This replaces Celery's 4 s, after which it kills a child that is still starting and forks
#: another.
SECONDS_TO_START = 60.0
#: An exit status that no task is likely to give to `sys.exit`.
CHILD_FAILED_TO_START = 203

#: A prefork parent sets this flag and its children watch it, because Celery does not tell a busy
#: child about a shutdown.
_pool_closing: Flag | None = None


def begin_in_worker(instance: Any, conf: Any) -> None:
    global _pool_closing
    if not isinstance(instance.pool, get_implementation("prefork")):
        lifecycle.begin("worker")  # Celery swallows a receiver's Exception, but not its SystemExit.
        return
    _pool_closing = Flag()
    if declared.steps:
        if conf.worker_proc_alive_timeout == DEFAULTS["worker_proc_alive_timeout"]:
            conf.worker_proc_alive_timeout = SECONDS_TO_START
        patches.install_in_prefork_parent(on_children_exited=_stop_if_one_could_not_start)


def begin_in_child() -> None:
    """Start serving in a pool's child.

    The child is given no task until this returns, so a failing step loses none.
    """
    if _pool_closing:
        lifecycle.begin("worker", _pool_closing, status=CHILD_FAILED_TO_START)
    # The child is a new interpreter, as on macOS.
    elif os.environ.get("FORKED_BY_MULTIPROCESSING"):
        lifecycle.begin("worker", status=CHILD_FAILED_TO_START)


def interrupt() -> None:
    lifecycle.interrupt()
    if _pool_closing:
        _pool_closing.set()


def finish() -> None:
    lifecycle.finish()


def _stop_if_one_could_not_start(statuses: list[int]) -> None:
    if CHILD_FAILED_TO_START in statuses:
        state.should_stop = lifecycle.FAILED_TO_START
        interrupt()
