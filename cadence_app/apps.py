from importlib import import_module
from typing import Any

from django.apps import AppConfig, apps
from django.db import connections
from django.db.models.signals import post_migrate


class CadenceConfig(AppConfig):
    name = "cadence_app"
    verbose_name = "Cadence"

    def ready(self) -> None:
        # Each registers itself with Django or Celery.
        for module in (
            *("checks.project", "tasks", "checks.broker", "dispatch.on_commit", "dispatch.beat"),
            *("worker.hooks", "worker.prefetch", "dispatch.scheduler.due", "process.workers"),
            "checks.propagation",
            "gateway.task",
        ):
            import_module(f"{self.name}.{module}")
        if apps.is_installed("django_celery_beat"):  # A check says so if it is not.
            import_module(f"{self.name}.beat_import.cross_database")
        post_migrate.connect(_finish_schema, sender=self)


def _finish_schema(using: str, **_: Any) -> None:
    stores = import_module("cadence_app.storage.backends")  # Models cannot be imported any sooner.
    if connections[using].vendor in stores.BACKENDS:
        stores.get_backend(connections[using]).finish_schema(connections[using])
