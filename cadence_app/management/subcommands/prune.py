"""manage.py cadence prune"""

from typing import Any

from cadence_app.dispatch.prune import prune
from cadence_app.management.subcommands.base import Subcommand


class Prune(Subcommand):
    help = "Delete what ended longer ago than RETENTION."

    def handle(self, **options: Any) -> None:
        self.write(f"Pruned {prune()} call(s).")
