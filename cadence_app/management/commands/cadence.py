"""manage.py cadence <subcommand>"""

from argparse import ArgumentParser
from typing import Any

from django.core.management.base import BaseCommand, CommandError
from django.db import Error

from cadence_app.management.subcommands import gateway, import_beat, prune, status, sweep
from cadence_app.management.subcommands.base import Subcommand, cause

SUBCOMMANDS: dict[str, type[Subcommand]] = {
    "sweep": sweep.Sweep,
    "status": status.Status,
    "prune": prune.Prune,
    "gateway": gateway.Gateway,
    "import-beat": import_beat.ImportBeat,
}


class Command(BaseCommand):
    help = "Operate Cadence's delayed calls."

    def add_arguments(self, parser: ArgumentParser) -> None:
        actions = parser.add_subparsers(dest="action", required=True)
        for name, kind in SUBCOMMANDS.items():
            kind(self).add_arguments(
                actions.add_parser(name, help=kind.help, description=kind.help)
            )

    def handle(self, *, action: str, **options: Any) -> None:
        try:
            SUBCOMMANDS[action](self).handle(**options)
        except Error as error:
            raise CommandError(f"The database cannot be used: {cause(error)}") from error
