"""A million calls due at one instant, while some of them are being cancelled."""

import random
import time
from typing import Any

from django.db import transaction

from benchmarks import record, usage
from benchmarks.environment import sized
from benchmarks.project import tasks
from benchmarks.sides.cadence import Cadence
from benchmarks.timing import Figures, percentile
from cadence_app.models import DelayedCall

CANCELS = 1000


def mixed(side: Cadence) -> Figures:
    return _flood(side, ordinary_every=10)


def ordinary(side: Cadence) -> Figures:
    return _flood(side, ordinary_every=1)


def _flood(side: Cadence, ordinary_every: int) -> Figures:
    numbers = range(sized(1_000_000, least=2 * CANCELS))
    with side.running() as processes:
        worker = processes["worker"].pid
        memory, waits, cancelled = [usage.megabytes(worker)], [], set()
        with transaction.atomic():
            side.release_signatures(
                (tasks.batched if number % ordinary_every else tasks.ordinary).s(number)
                for number in numbers
            )
            victims = _victims()
        # Cancel calls anywhere in the flood, for as long as those not picked keep it going.
        for _ in record.wait(len(numbers) - len(victims)):
            memory.append(usage.megabytes(worker))
            if victims and record.count():
                call_id, number = victims.pop()
                began = time.perf_counter()
                answer = side.cancel(call_id)
                waits.append((time.perf_counter() - began) * 1000)
                if answer:
                    cancelled.add(number)
        starts = record.take(set(numbers) - cancelled)
        record.require(side.waiting(), 0, "waiting calls")
    yield "accounted", (len(starts) + len(cancelled)) / len(numbers) * 100
    yield "seconds", max(starts.values()) - min(starts.values())
    yield "worker at rest", memory[0]
    yield "worker peak", max(memory)
    yield "cancel p50", percentile(waits, 50)
    yield "cancel p99", percentile(waits, 99)


def _victims() -> list[tuple[Any, int]]:
    """The ids and numbers of calls picked at random."""
    ids = DelayedCall.objects.waiting().order_by("?").values_list("id", flat=True)[:CANCELS]
    victims = [(call.id, call.args[0]) for call in DelayedCall.objects.filter(id__in=list(ids))]
    random.shuffle(victims)
    return victims
