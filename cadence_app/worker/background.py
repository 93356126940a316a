"""A thread in each worker process for writes that can wait a moment, or must be tried again."""

import logging
import sched
import threading
import time
from collections.abc import Callable

from django.db import Error

from cadence_app.core import events
from cadence_app.core.forks import register_at_fork
from cadence_app.storage.connection import in_worker

log = logging.getLogger("cadence_app.worker.keeper")

#: A job returns False, or raises a database error, to be tried again.
type Job = Callable[[], bool | None]

SOON = 0.03
LONGEST_PAUSE = 1.0
COMPLAIN_EVERY_SECONDS = 30


class BackgroundThread:
    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._jobs = sched.scheduler(time.monotonic, lambda _: None)
        self._submitted = threading.Event()
        self._working = threading.RLock()
        self._unstarted = threading.Lock()
        self._next_complaint = 0.0
        #: The thread calls this whenever it has nothing more to do for now.
        self.on_idle: Callable[[], None] = lambda: None

    def submit(self, job: Job, wait: float = SOON) -> None:
        """Have the thread do the job after `wait` seconds."""
        self._jobs.enter(wait, 0, self.run_now, (job, wait))
        self._submitted.set()
        if in_worker.is_set() and self._unstarted.acquire(blocking=False):
            threading.Thread(target=self._serve, name="cadence-background", daemon=True).start()

    def run_now(self, job: Job, waited: float = 0) -> None:
        """Do the job now, and submit it again if it asks for that."""
        try:
            if job() is not False:
                return
        except Error as error:
            if time.monotonic() >= self._next_complaint:
                self._next_complaint = time.monotonic() + COMPLAIN_EVERY_SECONDS
                log.warning("A write about a call must wait, and will be tried again: %r", error)
        except Exception:
            log.exception("A write about a call failed. The sweep will rescue the call.")
            return
        self.submit(job, min(max(2 * waited, SOON), LONGEST_PAUSE))

    def flush(self) -> None:
        """Try each job now, and those that follow, as the process is ending or has no thread."""
        with self._working:
            for _ in range(3):
                for event in self._jobs.queue:
                    self._jobs.cancel(event)
                    event.action(*event.argument)

    def _serve(self) -> None:
        events.send_in_background.set(True)
        while True:
            self._submitted.clear()
            with self._working:
                pause = self._jobs.run(blocking=False)
                self.on_idle()
            self._submitted.wait(pause)


background = BackgroundThread()
register_at_fork(after_in_child=background.reset)
