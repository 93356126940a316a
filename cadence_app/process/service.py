"""The threads of one serving process, from its start-up steps to the end of its grace period."""

import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from celery import current_app

from cadence_app.core import clock
from cadence_app.core.conf import conf
from cadence_app.process import declared
from cadence_app.process.declared import Kind, Loop
from cadence_app.process.errors import Busy, NotServing, Shutdown, ShutdownInTask
from cadence_app.process.flag import Flag, wait_for_any
from cadence_app.process.work import Work, log


class Service:
    """Runs the steps, loops and spawned work of one process.

    Shutdown has two moments: `interrupt` at the signal, and `finish` after the last request.
    """

    def __init__(self, kind: Kind, *also_interrupted_by: Flag) -> None:
        self._kind = kind
        self._interrupts = [Flag(), *also_interrupted_by]
        self._grace = conf().shutdown_grace / clock.SECOND
        # The condition's lock is re-entrant, because a signal handler may call `finish`.
        self._changed = threading.Condition()
        self._threads: dict[threading.Thread, Work] = {}
        self._spawned: set[Work] = set()
        self._awaiting_final: set[Work] = set()
        self._final_round = threading.Event()
        self._open = False

    def start(self) -> bool:
        """Run the steps and start the loops.

        Return False, with no loop started, if a step fails.
        """
        # uvicorn may load the application inside its event loop, where the ORM refuses to work.
        with ThreadPoolExecutor(1, "cadence-before") as thread:
            if not all(thread.submit(step.run).result() for step in declared.steps):
                return False
        with self._changed:
            self._open = True
            for loop in list(declared.loops):
                self.add(loop)
        return True

    def add(self, loop: Loop) -> None:
        with self._changed:
            if self._open and loop.only in (None, self._kind):
                self._start_thread(loop.work, lambda: self._repeat(loop))

    def spawn(self, work: Work) -> None:
        with self._changed:
            if not self._open:
                raise NotServing(
                    f"Cannot spawn {work.name}: this process is still in its @before steps, "
                    "or has shut down. Call the function directly."
                )
            if len(self._spawned) >= conf().max_spawned:
                raise Busy(
                    f"Cannot spawn {work.name}: {len(self._spawned)} pieces of spawned work are "
                    "running in this process. Use a task, or raise CADENCE['MAX_SPAWNED']."
                )
            self._start_thread(work, work.run)
            self._spawned.add(work)

    def sleep(self, seconds: float) -> None:
        if wait_for_any(self._interrupts, seconds):
            error = ShutdownInTask if current_app.current_worker_task else Shutdown
            raise error("The process is shutting down.")

    def interrupt(self) -> None:
        """Make every sleep raise from now on, and let no loop begin an ordinary round."""
        self._interrupts[0].set()

    def finish(self) -> None:
        """Run the final rounds, and wait for all work, within the grace period."""
        self.interrupt()
        with self._changed:
            if not self._open or self._final_round.is_set():
                return
            end = time.monotonic() + self._grace
            # Other work may still fill what a final round flushes, but must not take all its time.
            self._changed.wait_for(
                lambda: self._awaiting_final.issuperset(self._threads.values()), self._grace / 2
            )
            self._final_round.set()
            self._changed.wait_for(lambda: not self._threads, end - time.monotonic())
            self._open = False
            left = sorted({work.name for work in self._threads.values()})
        if left:
            log.warning("Abandoned after %g s of grace: %s.", self._grace, ", ".join(left))

    def _repeat(self, loop: Loop) -> None:
        began, pause = time.monotonic(), 0.0
        while not wait_for_any(self._interrupts, pause):
            loop.work.run()
            pause = loop.seconds - (time.monotonic() - began) % loop.seconds
        if loop.final:
            with self._changed:
                self._awaiting_final.add(loop.work)
                self._changed.notify_all()
            self._final_round.wait()
            loop.work.run()

    def _start_thread(self, work: Work, body: Callable[[], object]) -> None:
        def run() -> None:
            try:
                body()
            finally:
                with self._changed:
                    del self._threads[thread]
                    self._spawned.discard(work)
                    self._changed.notify_all()

        # The thread is a daemon, or Python would wait for it beyond the grace period.
        thread = threading.Thread(target=run, name=f"cadence: {work.name}", daemon=True)
        thread.start()
        self._threads[thread] = work
