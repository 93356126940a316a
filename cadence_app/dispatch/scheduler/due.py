"""Finds the schedules whose next occurrence is near, and has it armed."""

import logging
from collections.abc import Callable, Iterator, Sequence
from itertools import batched
from typing import Any

from django.db import connections

from cadence_app import runtime
from cadence_app.core import clock
from cadence_app.dispatch import immediate
from cadence_app.dispatch.scheduler import sync
from cadence_app.dispatch.scheduler.occurrences import advance, is_due
from cadence_app.models import Schedule
from cadence_app.storage import on_commit, schedule_rows
from cadence_app.storage.connection import internal_connection

log = logging.getLogger("cadence_app.schedules.hooks")

PAGE = 50_000
BATCH_BYTES = 4_000_000


def arm_due(alias: str, region: int, stop: Callable[[], bool]) -> Iterator[None]:
    """Arm a sweep's share of occurrences, and yield after each batch for the sweep to send it."""
    sync.sync_declarations(alias, region)
    until, passed = runtime.current().horizon(clock.now()), 0
    while True:
        with internal_connection(alias) as using:
            due = Schedule.objects.using(using).filter(region=region, wake_at__lte=until)
            page = list(due.order_by("wake_at").values_list("pk", "size")[passed : passed + PAGE])
        for ids in _batches(page):
            if stop():
                return
            batches = advance(alias, ids, until)
            passed += len(ids) - sum(batch.locked - batch.left for batch in batches)
            del batches  # Rows that were kept during the sending would bring on full collections.
            yield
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


def arm_next(alias: str, ids: Sequence[str]) -> bool:
    """Arm and send each schedule's next occurrence if it is near.

    Return False if another transaction held any of the schedules.
    """
    current, all_free = runtime.current(), True
    for some in batched(ids, on_commit.MAX_IDS):
        until = current.horizon(clock.now())
        with internal_connection(alias) as using:
            rows = schedule_rows.read(connections[using], some)
        if due := [row.id for row in rows if is_due(row, until)]:
            batches = advance(alias, due, until)
            all_free &= sum(batch.locked for batch in batches) == len(due)
            if armed := [*batch.armed for batch in batches]:
                first = min(new["due_at"] for new in armed)
                current.occurrences_armed(alias, first, [new["id"] for new in armed])
    return all_free


def arm_if_near(alias: str, due: int, ids: Sequence[str] | None) -> None:
    """Do `arm_next` for a caller who has just committed. Without `ids`, book a sweep for now."""
    if ids is None:
        immediate.send_if_near(alias, due, None)
    elif immediate.is_near(due):
        try:
            arm_next(alias, list(dict.fromkeys(ids)))
        except Exception as error:
            log.warning("A schedule was stored, but will be armed by a sweep: %r", error)
