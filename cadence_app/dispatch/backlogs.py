"""What each sweep does for the backlogs that there are."""

import logging

from cadence_app.core import clock
from cadence_app.core.conf import conf
from cadence_app.dispatch import drains, marks, window
from cadence_app.dispatch.intake import Places
from cadence_app.models import DelayedCall, Mark
from cadence_app.storage import shelves, statements
from cadence_app.storage.connection import internal_connection

log = logging.getLogger("cadence_app.dispatch.rescue")

BATCH = 5000


def keep_draining(alias: str, region: int) -> None:
    with internal_connection(alias) as using:
        heads = [shelf for shelf in shelves.first_of_each_queue(using) if shelf.region == region]
    for head in heads:
        with internal_connection(alias) as using:
            sent = Mark.objects.using(using).when(marks.drain(region, head.queue, head.rank))
        if sent is not None and sent <= clock.now() - conf().probe_interval:
            _follow_routes(alias, region, head.queue)
        drains.start(alias, region, head.queue, head.rank)
        _warn_if_behind(alias, head)


def _warn_if_behind(alias: str, head: shelves.Shelf) -> None:
    if (late := clock.now() - head.due_at) < conf().recovery_delay:
        return
    with internal_connection(alias) as using:
        name = marks.behind(head.region, head.queue)
        if not Mark.objects.using(using).take(name, conf().probe_interval):
            return
    log.warning("The queue %r is at least %.0f s behind.", head.queue, late / clock.SECOND)


def _follow_routes(alias: str, region: int, queue: str) -> None:
    """Make pending the calls of a queue that nobody takes, if their task now goes to another."""
    with internal_connection(alias) as using:
        found = [s for s in shelves.every(using) if (s.region, s.queue) == (region, queue)]
    for shelf in found:
        call = window.read_queued(alias, shelves.on(DelayedCall._base_manager, shelf))
        place = call and Places(alias, region).of(call)
        released = BATCH if call and (not place or place.queue != queue) else 0
        while released == BATCH:
            with internal_connection(alias) as using:
                released = len(statements.unshelve(using, shelf=shelf.number, limit=BATCH))
