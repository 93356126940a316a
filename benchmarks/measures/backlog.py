"""Backlogs, with Celery's worker on its default settings: how fast they drain, and who waits."""

import os
import time
from collections.abc import Iterable
from datetime import datetime
from typing import Any
from unittest import mock

from redis import Redis

from benchmarks import record
from benchmarks.environment import BROKER_URL, DATABASE_URL, sized
from benchmarks.measures.throughput import rate
from benchmarks.project import tasks
from benchmarks.sides.on_celery import DEFAULT_WORKER
from benchmarks.timing import Figures, ahead, paced, percentile
lazy from benchmarks.sides.cadence import Cadence
lazy from cadence_app import delay
lazy from harness.proxy import Proxy

SHORT = 100_000
ROUND_TRIP_SECONDS = 0.002
#: Calls a second of each kind that must pass the backlog.
PACE = 10


def beside_celery(side: Any) -> Figures:
    side.worker = DEFAULT_WORKER
    with side.running():
        yield "short", _rate(side, tasks.ordinary, side.burst)
        yield "one query", _rate(side, tasks.querying, 1000)
        yield "10 ms", _rate(side, tasks.sleeping, 1500, 0.01)
        yield "1 s", _rate(side, tasks.sleeping, 20, 1)


def drain(side: Cadence) -> Figures:
    yield from beside_celery(side)
    with side.running():
        for count in 2, 10_000:
            yield f"{count} partitions", _rate(side, tasks.ordinary, SHORT, partitions=count)
    for pool in "prefork", "threads":
        side.worker = [*DEFAULT_WORKER, f"--pool={pool}"]
        for name, seconds in ("near", 0), ("far", ROUND_TRIP_SECONDS):
            with (
                Proxy(DATABASE_URL, seconds) as proxy,
                mock.patch.dict(os.environ, BENCH_DATABASE_URL=proxy.url),
                side.running(),
            ):
                yield f"{pool}, {name}", _rate(side, tasks.ordinary, SHORT // 2)


def _rate(side: Any, task: Any, count: int, *args: float, **options: int) -> float:
    numbers = range(sized(count, least=4))
    side.release_signatures((task.s(number, *args) for number in numbers), **options)
    figure = rate(numbers)
    time.sleep(0.2 + sum(args))  # The last calls end, and their ends are written.
    return figure


def behind_a_million(side: Cadence) -> Figures:
    """Calls of other kinds fall due from the backlog's first start until it is mostly drained."""
    side.worker, total = DEFAULT_WORKER, sized(1_000_000, least=20_000)
    broker: Any = Redis.from_url(BROKER_URL)
    due: dict[str, dict[int, datetime]] = {"task": {}, "partition": {}, "plain": {}}
    with side.running():
        at_rest, memory = broker.info("memory")["used_memory"], []
        side.release(range(total))
        for _ in record.wait(1, interval=0.01):
            pass
        for step in paced(range(total), PACE):
            first = -1 - len(due) * step
            memory.append(broker.info("memory")["used_memory"] - at_rest)
            at = due["task"][first] = due["partition"][first - 1] = ahead(0.25)
            delay(tasks.urgent.s(first), at=at, overdue=None)
            delay(tasks.ordinary.s(first - 1), at=at, overdue=None, partition="other")
            due["plain"][first - 2] = ahead(0)
            tasks.urgent.delay(first - 2)
            if record.count() > 0.9 * total:
                break
        starts = record.take([*range(total), *(number for each in due.values() for number in each)])
    yield "broker", max(memory) / 1e6
    for kind, times in due.items():
        yield f"{kind} p99", percentile(_late(times, starts), 99)


def _late(due: dict[int, datetime], starts: dict[int, float]) -> Iterable[float]:
    return [(starts[number] - at.timestamp()) * 1000 for number, at in due.items()]
