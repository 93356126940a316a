"""Connects Cadence to Django and Celery. `CadenceConfig.ready` calls `connect`.

What only a worker or beat needs is imported lazily, so a web process neither loads nor patches it.
"""

import traceback
from importlib import import_module
from typing import Any

from celery import signals
from django.apps import AppConfig, apps
from django.db import connections
from django.db.models.signals import post_migrate

from cadence_app import runtime
from cadence_app.celeryapp.registry import celery_app
from cadence_app.celeryapp.routing import own_queue
from cadence_app.dispatch.live import LiveRuntime
from cadence_app.dispatch.scheduler import declared
from cadence_app.owners import renames
from cadence_app.storage.backends import BACKENDS, get_backend
from cadence_app.storage.connection import in_worker
from cadence_app.worker.eager import EagerRuntime
lazy from cadence_app.dispatch import beat
lazy from cadence_app.process import workers as loops
lazy from cadence_app.worker import heap
lazy from cadence_app.worker import setup as worker

#: Importing these registers their system checks and Celery tasks.
REGISTERED = (
    *("checks.project", "checks.broker", "checks.propagation", "checks.tenants"),
    *("tasks", "gateway.task"),
)


def connect(config: AppConfig) -> None:
    runtime.install(live=LiveRuntime(), eager=EagerRuntime())
    for module in REGISTERED:
        import_module(f"{config.name}.{module}")
    if apps.is_installed("django_celery_beat"):
        import_module(f"{config.name}.beat_import.cross_database")
    post_migrate.connect(_finish_schema, sender=config)
    post_migrate.connect(renames.follow_renames, sender=config)
    signals.beat_init.connect(_beat_starts)
    signals.worker_init.connect(_worker_starts)
    signals.celeryd_after_setup.connect(_worker_is_set_up)
    signals.worker_process_init.connect(_child_starts)
    signals.worker_shutting_down.connect(_worker_is_stopping)
    signals.worker_process_shutdown.connect(_worker_stops)
    signals.worker_shutdown.connect(_worker_stops)


def _finish_schema(using: str, **_: Any) -> None:
    if connections[using].vendor in BACKENDS:
        get_backend(connections[using]).finish_schema(connections[using])


def _beat_starts(sender: Any, **_: Any) -> None:
    beat.set_up(sender.scheduler)
    _refuse_bad_declarations()


def _worker_starts(sender: Any, **_: Any) -> None:
    _set_up_worker(sender.app)
    heap.freeze()
    _refuse_bad_declarations()


def _worker_is_set_up(instance: Any, conf: Any, **_: Any) -> None:
    """Unlike `worker_init`, this comes after logging is set up, and not in Celery's test worker."""
    instance.app.amqp.queues.select_add(own_queue())
    loops.begin_in_worker(instance, conf)


def _child_starts(**_: Any) -> None:
    if not in_worker.is_set():  # The child was spawned and not forked, as on macOS.
        _set_up_worker(celery_app())
    loops.begin_in_child()


def _worker_is_stopping(**_: Any) -> None:
    loops.interrupt()


def _worker_stops(**_: Any) -> None:
    try:
        worker.shut_down()
    finally:
        loops.finish()


# Celery logs a receiver's `Exception` and goes on, so these two raise `SystemExit`.


def _set_up_worker(app: Any) -> None:
    try:
        worker.set_up(app)
    except Exception:
        # A worker without the guard would run calls that were cancelled.
        raise SystemExit(f"Cadence cannot set this worker up.\n{traceback.format_exc()}") from None


def _refuse_bad_declarations() -> None:
    if mistakes := list(declared.mistakes()):
        raise SystemExit("\n".join(mistakes))
