"""The site's Celery app."""

import json
import os
import signal
from importlib import import_module
from typing import Any

from celery import Celery, signals

from harness.record import Event, Record

app = Celery("site")
app.config_from_object("django.conf:settings", namespace="CELERY")
app.conf.update(json.loads(os.environ["SITE_CELERY"]))
app.autodiscover_tasks()


# A worker with such a receiver gives every call a message of its own.
if "SITE_SLICES" not in os.environ:

    @signals.task_received.connect
    def note_message(request: Any, **_: object) -> None:
        Record.of_this_process().write(Event(kind="received", label=request.name))


@signals.worker_init.connect
def allow_for_a_slow_machine(**_: object) -> None:
    """Keep a test from depending on speed, where that is not its subject."""
    if "SITE_PATIENT" in os.environ:
        publisher: Any = import_module("cadence_app.dispatch.timeout_publisher")
        publisher.TIMEOUT_SECONDS = 10
    if os.environ.get("SITE_SLICES") == "always":
        pace: Any = import_module("cadence_app.worker.pace")
        pace.is_quick = lambda _: True


if "SITE_DIES_ON_PUBLISH" in os.environ:

    @signals.before_task_publish.connect
    def die(**_: object) -> None:
        os.kill(os.getpid(), signal.SIGKILL)


if "SITE_NOTES_CLAIMS" in os.environ:

    @signals.worker_process_init.connect
    def note_claims(**_: object) -> None:
        """A sweep that finds nothing leaves no trace in the database."""
        sweep: Any = import_module("cadence_app.dispatch.sweep").Sweep
        take_due = sweep._take_due

        def noted(*args: object, **kwargs: object) -> object:
            Record.of_this_process().write(Event(kind="start", label="claim"))
            return take_due(*args, **kwargs)

        sweep._take_due = noted


if "PROMETHEUS_MULTIPROC_DIR" in os.environ:

    @signals.worker_init.connect
    def count_outcomes(**_: object) -> None:
        import_module("cadence_app.prometheus")

    @signals.worker_ready.connect
    def serve_metrics(**_: object) -> None:
        registry = import_module("cadence_app.prometheus").registry()
        server, _thread = import_module("prometheus_client").start_http_server(
            0, "127.0.0.1", registry
        )
        (Record.of_this_process().directory / "metrics-port").write_text(str(server.server_port))
