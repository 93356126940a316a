"""Connects schedules to sweeps, commits, the ends of runs, and start-up."""

import logging
from collections.abc import Iterator, Sequence
from typing import Any

from celery import signals
from django.db import connections
from django.dispatch import receiver

from cadence_app.brokers import memory
from cadence_app.core import clock
from cadence_app.dispatch import on_commit
from cadence_app.dispatch.scheduler import sync
from cadence_app.dispatch.scheduler.occurrences import advance, is_due
from cadence_app.dispatch.send import horizon
from cadence_app.dispatch.successors import occurrences_ended
from cadence_app.dispatch.sweep import Sweep, sweeping
from cadence_app.models import Schedule
from cadence_app.models.schedule_queryset import started
from cadence_app.schedules import declared
from cadence_app.storage import schedule_rows
from cadence_app.storage.connection import internal_connection
from cadence_app.storage.schedule_rows import ScheduleRow

log = logging.getLogger("cadence_app.schedules.hooks")

PAGE = 50_000
BATCH_BYTES = 4_000_000


@receiver(sweeping)
def arm_what_is_due(sender: Sweep, region: int, **_: Any) -> None:
    sync.keep_up(sender.alias, region)
    until, passed = horizon(clock.now()), 0
    while True:
        with internal_connection(sender.alias) as using:
            due = Schedule.objects.using(using).filter(region=region, wake_at__lte=until)
            page = list(due.order_by("wake_at").values_list("pk", "size")[passed : passed + PAGE])
        for ids in _batches(page):
            if sender.stop():
                return
            batches = advance(sender.alias, ids, until, claim=True)
            passed += len(ids) - sum(batch.locked - batch.left for batch in batches)
            claimed = [call for batch in batches for call in batch.claimed]
            del batches  # Kept during the sending, their rows would age into full collections.
            sender.hand_over(region, claimed)
            sender.send_due(region, clock.now())
        if len(page) < PAGE:
            return


def _batches(page: Sequence[tuple[Any, int]]) -> Iterator[list[str]]:
    ids: list[str] = []
    total = 0
    for pk, size in page:
        ids.append(pk.hex)
        if (total := total + size) >= BATCH_BYTES or len(ids) == schedule_rows.BATCH:
            yield ids
            ids, total = [], 0
    if ids:
        yield ids


@receiver(occurrences_ended)
def arm_what_is_near(using: str, ids: Sequence[str], **_: Any) -> bool:
    """False if another transaction held any of them."""
    whole = True
    for start in range(0, len(ids), on_commit.MOST):
        until = horizon(clock.now())
        with internal_connection(using) as own:
            rows = schedule_rows.read(connections[own], ids[start : start + on_commit.MOST])
        if due := [row.id for row in rows if is_due(row, until)]:
            batches = advance(using, due, until)
            whole &= sum(batch.locked for batch in batches) == len(due)
            armed = [call for batch in batches for call in batch.armed]
            # When eager, each would run inside the last. The sweep that is under way sends it.
            if armed and not memory.eager():
                first = min(call.due_at for call in armed)
                on_commit.send_if_near(using, first, [call.id for call in armed])
    return whole


class Commit(on_commit.Commit):
    """Its `ids` are those of schedules."""

    def send(self) -> None:
        if self.ids is None:
            super().send()
        elif on_commit.is_near(self.due):
            try:
                arm_what_is_near(self.alias, list(dict.fromkeys(self.ids)))
            except Exception as error:
                log.warning("A schedule was stored, but will be armed by a sweep: %r", error)


@receiver(started)
def arm_at_the_commit(using: str, rows: Sequence[ScheduleRow], **_: Any) -> None:
    if upcoming := {row.id: row.next_at for row in rows if row.next_at}:
        on_commit.on_commit(using, min(upcoming.values()), list(upcoming), Commit)


@signals.worker_init.connect
@signals.beat_init.connect
def refuse_to_start_with_mistakes(**_: Any) -> None:
    if mistakes := list(declared.mistakes()):
        raise SystemExit("\n".join(mistakes))  # Celery would log an Exception, and go on.
