"""Large tables, made by copying a row that Cadence itself wrote."""

from datetime import timedelta
from typing import Any

import time_machine
from django.db.models import Q

from benchmarks.measures.stores import store
from benchmarks.project.tasks import app
from benchmarks.record import require
from benchmarks.sides.cadence import Cadence, stored
from benchmarks.timing import ahead, tomorrow
from cadence_app import Refused, delay
from cadence_app.testing import Timeline


@app.task
def finish(refuse: bool) -> None:
    if refuse:
        raise Refused("ASKED_TO")


def fill(state: str, total: int, *, age: timedelta = timedelta(0)) -> None:
    """Leave nothing but `total` calls that are "pending", or were "done" or "refused" `age` ago."""
    Cadence().clear()
    store().copy(_original(state, age), total - 1)
    store().settle()
    expect(state, total)


def expect(state: str, total: int) -> None:
    require(stored(Q(state=state)), total, f"{state} calls")


def _original(state: str, age: timedelta) -> Any:
    if state == "pending":
        return delay(finish.s(False), at=tomorrow(), overdue=None).id
    with time_machine.travel(ahead(0) - age), Timeline() as timeline:
        call = delay(finish.s(state == "refused"), after=timedelta(minutes=1), overdue=None)
        timeline.advance(minutes=1)
    return call.id
