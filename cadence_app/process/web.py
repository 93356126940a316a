"""`start()`: ties the life of a process to that of its web server.

`start()` reads the call stack to find the server, because neither gunicorn nor uvicorn offers an
application a public hook for a worker's start and end. wsgi.py and asgi.py are told nothing of
their server, and Django has no ASGI lifespan. Once the server is found, `patches` wraps its own
methods to mark the start and the end.
"""

import inspect
import signal
import sys
import threading
from importlib import import_module
from types import FrameType
from typing import Any

from django.apps import apps
from django.conf import settings

from cadence_app import patches
from cadence_app.process import lifecycle

#: When one of these modules imports wsgi.py or asgi.py, it wants only the application, and no
#: server runs.
NO_SERVER = frozenset(
    {"_pytest.runner", "_pytest.config", "unittest.loader", "unittest.suite"}
    | {f"django.core.management.commands.{name}" for name in ("test", "shell", "migrate", "check")}
    | {"django_extensions.management.commands.shell_plus"}
)


def start() -> None:
    """Run the `before` steps and start the loops: here or, in a gunicorn master, in each worker."""
    if lifecycle.current:
        return
    callers = _callers()
    if "celery.bin.celery" in callers:
        return  # Celery's workers start by themselves, and beat and a pool's parent serve nothing.
    if "importlib._bootstrap" in callers and not NO_SERVER.isdisjoint(callers):
        return
    if not apps.ready:
        raise RuntimeError(
            "process.start() was called before Django was set up. Put it in wsgi.py or asgi.py, "
            "after get_wsgi_application() or get_asgi_application()."
        )
    # runserver has imported the views by now. What they declare must work in production too.
    if isinstance(urls := getattr(settings, "ROOT_URLCONF", None), str):
        import_module(urls)
    if frame := callers.get("gunicorn.workers.base"):
        _serve_under_gunicorn(frame.f_locals["self"])
    elif "gunicorn.app.base" in callers:
        patches.install_in_gunicorn_master(on_worker_loaded=_serve_under_gunicorn)
    else:
        _serve()


def _callers() -> dict[str, FrameType]:
    """Return the outermost frame of each module on the call stack, by the module's name."""
    frames, frame = {}, inspect.currentframe()
    while frame := frame and frame.f_back:
        frames[frame.f_globals.get("__name__", "")] = frame
    return frames


def _serve() -> None:
    lifecycle.begin("web")
    if threading.current_thread() is threading.main_thread():
        _handle_sigterm()
    if "uvicorn.server" in sys.modules:
        patches.install_in_uvicorn(on_stopping=lifecycle.interrupt, on_stopped=lifecycle.finish)


def _handle_sigterm() -> None:
    previous = signal.getsignal(signal.SIGTERM)

    def handle(number: int, frame: FrameType | None) -> None:
        lifecycle.interrupt()
        if callable(previous):
            previous(number, frame)
        else:
            lifecycle.finish()
            signal.signal(number, signal.SIG_DFL)
            signal.raise_signal(number)

    if callable(previous) or previous is signal.SIG_DFL:
        signal.signal(signal.SIGTERM, handle)


def _serve_under_gunicorn(worker: Any) -> None:
    _serve()
    # Restore gunicorn's setting, which installing our signal handler undid.
    signal.siginterrupt(signal.SIGTERM, False)
    patches.install_in_gunicorn_worker(worker, on_stopped=lifecycle.finish)
