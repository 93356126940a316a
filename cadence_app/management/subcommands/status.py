"""manage.py cadence status [--json]"""

import json
from argparse import ArgumentParser
from dataclasses import asdict
from typing import Any

from django.core.serializers.json import DjangoJSONEncoder
from django.db import Error

from cadence_app import health
from cadence_app.core import clock
from cadence_app.core.conf import conf
from cadence_app.management.subcommands.base import Subcommand, cause


class Status(Subcommand):
    help = "Report health. Exits 1 when unhealthy."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("--json", action="store_true", help="Write JSON.")

    def handle(self, **options: Any) -> None:
        try:
            status = health.status()
        except Error as error:
            fix = "Check that it is running and that `manage.py migrate` has been run."
            problem = health.Problem(
                "database", f"The database cannot be read: {cause(error)}.", fix
            )
            status = health.Status(healthy=False, problems=[problem])
        if options["json"]:
            self.write(json.dumps(asdict(status), cls=DjangoJSONEncoder, indent=2))
        else:
            self.describe(status)
        if not status.healthy:
            raise SystemExit(1)

    def describe(self, status: health.Status) -> None:
        write = self.write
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
            if (status.lag_seconds or 0) >= 1:
                write(
                    f"But a call is {status.lag_seconds:.0f} s late, which is a problem from "
                    f"{conf().stale_after / clock.SECOND:.0f} s. The workers' logs may say why."
                )
