"""Deletes calls that finished longer ago than `RETENTION`, a batch at a time."""

import time

from cadence_app import clock, databases
from cadence_app.conf import conf
from cadence_app.line import line
from cadence_app.models import Mark, statements

BATCH = 5000


def prune(alias: str | None = None, *, seconds: float = float("inf")) -> int:
    """Returns how many were deleted. It starts no new batch after `seconds`."""
    if alias is None:
        return sum(prune(each, seconds=seconds) for each in databases.aliases())
    count, deadline = 0, time.monotonic() + seconds
    before = clock.now() - conf().retention
    while True:
        with line(alias) as using:
            deleted = statements.delete_finished(using, before, BATCH)
            if deleted and not count:
                # Those of hosts and queues that are gone. No other mark is ever this old.
                old = min(before, clock.now() - 86_400 * clock.SECOND)
                Mark.objects.using(using).filter(at__lt=old).delete()
        count += deleted
        if deleted < BATCH or time.monotonic() > deadline:
            return count
