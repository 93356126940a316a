"""Uses the result backend from a thread, because by itself it retries for longer than we wait."""

import logging
import os
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache
from typing import Any

from django.db import connections

from cadence_app.celeryapp.ends import End

log = logging.getLogger(__name__)

TIMEOUT_SECONDS = 2.0


class BackendThread:
    def __init__(self) -> None:
        self.executor = ThreadPoolExecutor(1, thread_name_prefix="cadence-results")
        #: The job that last outlasted the timeout.
        self.slow: Future[Any] | None = None


@cache
def _thread(pid: int) -> BackendThread:
    return BackendThread()


def with_timeout[T](job: Callable[[], T]) -> T:
    """Return what the job does, or raise `TimeoutError`: at once, while an earlier job hangs."""
    thread = _thread(os.getpid())
    if thread.slow and not thread.slow.done():
        raise TimeoutError("The result backend has not answered yet.")
    future = thread.executor.submit(_run, job)
    try:
        return future.result(TIMEOUT_SECONDS)
    except TimeoutError:
        future.cancel()
        thread.slow = future
        raise


def publish_later(ends: Sequence[End]) -> None:
    """Publish ends whose rows are gone, without waiting. Nothing can try them again."""

    def job() -> None:
        try:
            for end in ends:
                _run(end.publish)
        except Exception as error:
            log.warning("Celery was not told that some calls were deleted: %r", error)

    _thread(os.getpid()).executor.submit(job)


def _run[T](job: Callable[[], T]) -> T:
    try:
        return job()
    except Exception:
        connections.close_all()  # The result backend may be Django's database.
        raise
