"""Installs the sweep: its entry in beat, and its queue in every worker."""

import threading
from typing import Any

from celery import signals

from cadence_app import clock
from cadence_app.conf import conf
from cadence_app.dispatch.standby import stand_by
from cadence_app.routes import own_queue
from cadence_app.targets import SWEEP


@signals.beat_init.connect
def install_entry(sender: Any, **_: Any) -> None:
    entry = {
        "task": SWEEP,
        "schedule": clock.to_timedelta(conf().discreteness),
        "options": {"queue": own_queue().name},
    }
    sender.scheduler.update_from_dict({SWEEP: entry})
    threading.Thread(target=stand_by, name="cadence-standby", daemon=True).start()


@signals.celeryd_after_setup.connect
def consume_own_queue(instance: Any, **_: Any) -> None:
    instance.app.amqp.queues.select_add(own_queue())
