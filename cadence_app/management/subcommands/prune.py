"""manage.py cadence prune"""

from typing import Any

from cadence_app.core import clock
from cadence_app.core.conf import conf
from cadence_app.dispatch.prune import prune
from cadence_app.management.progress import count_calls, progress
from cadence_app.management.subcommands.base import Subcommand


class Prune(Subcommand):
    help = "Delete what ended longer ago than RETENTION."

    def handle(self, **options: Any) -> None:
        before = clock.now() - conf().retention
        with progress("Pruning", "calls", lambda: count_calls(finished_at__lt=before)) as bar:
            count = prune(progress=bar.update)
        self.write(f"Pruned {count} call(s).")
