"""What the patches of a web server do. Each function is given the method that it replaces.

Neither gunicorn nor uvicorn tells a Django application when it starts or stops serving.
"""

import asyncio
from collections.abc import Callable
from typing import Any


def init_process(on_worker_loaded: Callable[[Any], None], original: Any, worker: Any) -> None:
    """Of a gunicorn worker's methods, this is the one that every subclass must pass on.

    The `post_worker_init` setting would not do: SIGHUP reads the settings anew without loading the
    application again.
    """
    load_wsgi = worker.load_wsgi

    def load_and_report() -> None:
        load_wsgi()
        on_worker_loaded(worker)

    worker.load_wsgi = load_and_report
    original(worker)


def run(on_stopped: Callable[[], None], original: Any) -> None:
    try:
        original()
    finally:
        on_stopped()


async def shutdown(
    on_stopping: Callable[[], None],
    on_stopped: Callable[[], None],
    original: Any,
    *args: Any,
    **kwargs: Any,
) -> None:
    """uvicorn replaces the signal handlers, and after this dies of the signal with no exit hook."""
    on_stopping()
    try:
        await original(*args, **kwargs)
    finally:
        await asyncio.to_thread(on_stopped)
