"""Ties the life of a process to that of its Celery worker. Importing this module does it."""

import os
from functools import wraps
from typing import Any

from billiard.pool import Pool
from celery import signals
from celery.app.defaults import DEFAULTS
from celery.concurrency import get_implementation
from celery.worker import state

from cadence_app.process import declared, life
from cadence_app.process.flag import Flag

#: In place of Celery's 4 s, after which it kills a child that is still starting and forks another.
SECONDS_TO_START = 60.0
#: A status that no task is likely to give `sys.exit`.
CHILD_FAILED_TO_START = 203

#: A prefork parent sets it and its children watch it: a busy child hears nothing from Celery.
_pool_closing: Flag | None = None


# Unlike worker_init, it comes after logging is set up, and not from Celery's worker for tests.
@signals.celeryd_after_setup.connect
def begin_in_worker(instance: Any, conf: Any, **_: Any) -> None:
    global _pool_closing
    if not isinstance(instance.pool, get_implementation("prefork")):
        life.begin("worker")  # Celery swallows a receiver's Exception, but not its SystemExit.
        return
    _pool_closing = Flag()
    if declared.steps:
        if conf.worker_proc_alive_timeout == DEFAULTS["worker_proc_alive_timeout"]:
            conf.worker_proc_alive_timeout = SECONDS_TO_START
        Pool._join_exited_workers = _stopping_if_one_cannot_start(Pool._join_exited_workers)


@signals.worker_process_init.connect
def begin_in_child(**_: Any) -> None:
    """The child is given no task until this returns, so a failing step loses none."""
    if _pool_closing:
        life.begin("worker", _pool_closing, status=CHILD_FAILED_TO_START)
    elif os.environ.get("FORKED_BY_MULTIPROCESSING"):  # A new interpreter, as on macOS.
        life.begin("worker", status=CHILD_FAILED_TO_START)


@signals.worker_shutting_down.connect
def interrupt(**_: Any) -> None:
    life.interrupt()
    if _pool_closing:
        _pool_closing.set()


@signals.worker_process_shutdown.connect
@signals.worker_shutdown.connect
def finish(**_: Any) -> None:
    life.finish()


def _stopping_if_one_cannot_start(join: Any) -> Any:
    @wraps(join)
    def join_exited_workers(*args: Any, **kwargs: Any) -> Any:
        statuses = join(*args, **kwargs)
        if CHILD_FAILED_TO_START in statuses:
            state.should_stop = life.FAILED_TO_START
            interrupt()
        return statuses

    return join_exited_workers
