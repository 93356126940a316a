"""manage.py cadence sweep [--forever]"""

import logging
import signal
import threading
import time
from argparse import ArgumentParser
from typing import Any

from django.core.management.base import CommandError
from django.db import connections

from cadence_app import runtime
from cadence_app.core import clock
from cadence_app.core.conf import conf
from cadence_app.dispatch.sweep import SweepFailed, sweep
from cadence_app.management.progress import count_calls, progress
from cadence_app.management.subcommands.base import Subcommand
from cadence_app.models import State
from cadence_app.storage.connection import in_sweep_loop

log = logging.getLogger("cadence_app.command")


def _backlog() -> int:
    until = runtime.current().horizon(clock.now())
    return count_calls(region__in=conf().regions, state=State.PENDING, wake_at__lte=until)


class Sweep(Subcommand):
    help = "Send the calls that are due."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument(
            "--forever", action="store_true", help="Go on until stopped, in place of beat."
        )

    def handle(self, **options: Any) -> None:
        if options["forever"]:
            self.forever()
        else:
            self.once()

    def once(self) -> None:
        try:
            with progress("Sweeping", "calls", _backlog) as bar:
                count = sweep(progress=bar.update)
        except SweepFailed as error:
            raise CommandError(error) from error
        self.write(f"Swept {count} call(s).")

    def forever(self) -> None:
        in_sweep_loop.set(True)
        stopping = threading.Event()
        for number in (signal.SIGTERM, signal.SIGINT):
            # A thread sets the event, as the handler may interrupt a wait that holds its lock.
            signal.signal(number, lambda *_: threading.Thread(target=stopping.set).start())
        every = conf().discreteness / clock.SECOND
        self.write(f"Sweeping every {every:g} s.")
        while not stopping.is_set():
            began = time.monotonic()
            try:
                sweep(stop=stopping.is_set)
            except SweepFailed as error:
                log.warning("%s", error)
                connections.close_all()
            stopping.wait(began + every - time.monotonic())
        self.write("Stopped.")
