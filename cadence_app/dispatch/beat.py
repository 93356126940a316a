"""Gives beat an entry that triggers the sweep."""

import threading
from datetime import timedelta
from typing import Any

from celery import schedules

from cadence_app.celeryapp.registry import SWEEP
from cadence_app.celeryapp.routing import own_queue
from cadence_app.core import clock
from cadence_app.core.conf import conf
from cadence_app.dispatch import deployments
from cadence_app.dispatch.standby import stand_by


def set_up(scheduler: Any) -> None:
    install_in(scheduler)
    threading.Thread(target=stand_by, name="cadence-standby", daemon=True).start()


def install_in(scheduler: Any) -> None:
    every, headers = (
        clock.to_timedelta(conf().discreteness),
        {deployments.HEADER: deployments.address()},
    )
    options: dict[str, Any] = {"queue": own_queue().name}
    if hasattr(scheduler.Entry, "from_entry"):  # Only django-celery-beat's entries have it.
        scheduler.Entry = _with_own_tick(scheduler.Entry, every, options["queue"], headers)
    else:
        options["headers"] = headers
    scheduler.update_from_dict({SWEEP: {"task": SWEEP, "schedule": every, "options": options}})


def _with_own_tick(base: Any, every: timedelta, queue: str, headers: dict[str, str]) -> Any:
    """Return an entry class that gives the sweep this beat's own interval, queue and last run.

    Every beat on a database runs every stored entry, so a row for each region would not do. The
    beats share one row, and ignore what another has written in it.
    """

    class Entry(base):
        ticked = None

        def __init__(self, model: Any, app: Any = None) -> None:
            if model.name == SWEEP:
                model.last_run_at = Entry.ticked or model.last_run_at
            super().__init__(model, app)
            if model.name == SWEEP:
                Entry.ticked = self.last_run_at
                self.schedule = schedules.schedule(every, app=self.app)
                self.options["queue"] = queue
                self.options["headers"] = self.options.get("headers", {}) | headers

        def __next__(self) -> Any:
            if self.name == SWEEP:
                Entry.ticked = None
            return super().__next__()

    return Entry
