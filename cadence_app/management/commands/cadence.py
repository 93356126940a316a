"""manage.py cadence sweep | status | prune"""

import json
import logging
import signal
import threading
import time
from argparse import ArgumentParser
from dataclasses import asdict
from typing import Any

from django.core.management.base import BaseCommand, CommandError
from django.core.serializers.json import DjangoJSONEncoder
from django.db import Error, connections

from cadence_app import clock, health
from cadence_app.conf import conf
from cadence_app.dispatch.prune import prune
from cadence_app.dispatch.sweep import SweepFailed, sweep

log = logging.getLogger("cadence_app.command")


def _cause(error: Error) -> str:
    """MongoDB's backend raises errors with no text of their own."""
    return repr(error if error.args else error.__cause__)


class Command(BaseCommand):
    help = "Sweep, inspect or prune delayed calls."

    def add_arguments(self, parser: ArgumentParser) -> None:
        actions = parser.add_subparsers(dest="action", required=True)
        actions.add_parser("sweep", help="Send the calls that are due.").add_argument(
            "--forever", action="store_true", help="Go on until stopped, in place of beat."
        )
        actions.add_parser("status", help="Report health. Exits 1 when unhealthy.").add_argument(
            "--json", action="store_true", help="Write JSON."
        )
        actions.add_parser("prune", help="Delete what ended longer ago than RETENTION.")

    def handle(self, *, action: str, **options: Any) -> None:
        try:
            if action == "status":
                self.status(options["json"])
            elif action == "prune":
                self.stdout.write(f"Pruned {prune()} call(s).")
            elif options["forever"]:
                self.sweep_forever()
            else:
                self.stdout.write(f"Swept {sweep()} call(s).")
        except SweepFailed as error:
            raise CommandError(error) from error
        except Error as error:
            raise CommandError(f"The database cannot be used: {_cause(error)}") from error

    def sweep_forever(self) -> None:
        stopping = threading.Event()
        for number in (signal.SIGTERM, signal.SIGINT):
            # From a thread: the handler may have interrupted a wait that holds the event's lock.
            signal.signal(number, lambda *_: threading.Thread(target=stopping.set).start())
        every = conf().discreteness / clock.SECOND
        self.stdout.write(f"Sweeping every {every:g} s.")
        while not stopping.is_set():
            began = time.monotonic()
            try:
                sweep(stop=stopping.is_set)
            except SweepFailed as error:
                log.warning("%s", error)
                connections.close_all()
            stopping.wait(began + every - time.monotonic())
        self.stdout.write("Stopped.")

    def status(self, as_json: bool) -> None:
        try:
            status = health.status()
        except Error as error:
            fix = "Check that it is running and that `manage.py migrate` has been run."
            problem = health.Problem(
                "database", f"The database cannot be read: {_cause(error)}.", fix
            )
            status = health.Status(healthy=False, problems=[problem])
        if as_json:
            self.stdout.write(json.dumps(asdict(status), cls=DjangoJSONEncoder, indent=2))
        else:
            self.describe(status)
        if not status.healthy:
            raise SystemExit(1)

    def describe(self, status: health.Status) -> None:
        write = self.stdout.write
        if status.counts:
            last = status.last_sweep
            write(f"Last sweep  {last.isoformat(' ', 'seconds') if last else 'never'}")
            ranks = ", ".join(map(str, status.regions or ()))
            write(f"Regions     {ranks}, with broker {status.broker}")
            write(f"Lag         {status.lag_seconds:.1f} s")
            write(f"Clock skew  {status.skew_seconds:+.1f} s")
            for what, counts in (("Calls", status.counts), ("Schedules", status.schedules or {})):
                write(f"{what:<12}{', '.join(f'{n:,} {name}' for name, n in counts.items())}")
        for problem in status.problems:
            write(f"\n{self.style.ERROR(problem.cause)}\nFix: {problem.fix}")
        if status.healthy:
            write(self.style.SUCCESS("Healthy."))
