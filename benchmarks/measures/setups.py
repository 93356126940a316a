"""The trials that compare databases and brokers. Every database gets the same sizes."""

import time
from collections.abc import Callable
from dataclasses import replace
from datetime import timedelta

from django.db.models import Q

from benchmarks import record
from benchmarks.cost import Cost, cost
from benchmarks.environment import BROKER_URL, sized
from benchmarks.measures import paths, reads, rows, schedule_paths, survey
from benchmarks.measures.lateness import FAR, NEAR, milliseconds_late, percentiles
from benchmarks.measures.stores import store
from benchmarks.measures.throughput import hand_over_cost
from benchmarks.project.tasks import batched, ordinary
from benchmarks.sides.base import WARM_UP
from benchmarks.sides.cadence import Cadence, stored
from benchmarks.timing import Figures, ahead, paced, tomorrow
from cadence_app import Delay, delay_many
from cadence_app.dispatch.sweep import sweep
from harness.processes import Process
from harness.waiting import wait_for

SINGLES, BULK, TABLE = 300, 5000, 10_000
PATHS: dict[str, tuple[Callable[[int], Cost], int]] = {
    "arm": (paths.arm, SINGLES),
    "keyed": (paths.arm_keyed, SINGLES),
    "replace": (paths.replace, SINGLES),
    "cancel": (paths.cancel_by_id, SINGLES),
    "reschedule": (paths.move, SINGLES),
    "owned": (paths.arm_owned, SINGLES),
    "schedule": (schedule_paths.schedule_new, SINGLES),
    "bulk": (paths.bulk, 2 * BULK),
    "bulk keyed": (paths.bulk_keyed, BULK),
    "cancel many": (paths.cancel_prefix, BULK),
    "run now": (paths.run_now, BULK),
    "replay": (paths.replay, BULK),
    "occurrences": (schedule_paths.hand_over, 2000),
    "prune": (paths.prune_old, TABLE),
    "idle sweep": (reads.idle_sweep, TABLE),
    "status": (reads.status, TABLE),
    "admin": (reads.admin_list, TABLE),
}
# Calls a second in `punctuality`: few enough for the slowest broker to keep up.
PACE = 25
WAVES = 6
# In the terms of the sweep's index, so that asking adds next to nothing to the database's CPU.
RUNNING = Q(region=0, state="running", wake_at__gt=0)


class SweptHere(Cadence):
    """No beat. The trial sweeps, so it waits for no tick, and the sweep's CPU is its own."""

    def commands(self, *, light: bool) -> dict[str, list[str]]:
        return {"worker": super().commands(light=light)["worker"]}

    def warm_up(self) -> None:
        for task in (ordinary, batched):
            self.release_signatures(map(task.s, WARM_UP))
            _sweep_and_take(WARM_UP)


def calls(side: Cadence) -> Figures:
    def figures(name: str, path: Callable[[int], Cost], size: int) -> Figures:
        yield from survey.from_empty(path, size)[size].figures(name)

    return survey.every(
        {name: figures(name, path, sized(full)) for name, (path, full) in PATHS.items()}
    )


def flow(side: Cadence) -> Figures:
    side = SweptHere()
    # Before any worker: on SQS, even a dead one's last poll takes messages.
    hand_over_cost(side, len(WARM_UP))
    yield from hand_over_cost(side, _messages(4000)).figures("hand-over")
    side.clear()
    with side.running() as processes:
        worker = processes["worker"]
        yield from _plain_celery(worker, range(_messages(1000)))
        for name, task, numbers in [
            ("burst", ordinary, range(sized(30_000))),
            ("batched", batched, range(sized(15_000))),
        ]:
            side.release_signatures(map(task.s, numbers))
            yield from _until_started(numbers, worker, _sweep_and_take).figures(name)
        parent, *children = (each.memory_info().rss / 1e6 for each in worker.family())
        yield from {"worker parent": parent, "worker child": max(children)}.items()


def punctuality(side: Cadence) -> Figures:
    rows.fill("pending", sized(TABLE))
    # The near calls come and go while the far ones wait. Those span more than a sweep's period.
    near, far = range(sized(10 * PACE)), range(-sized(6 * PACE), 0)
    with side.running() as processes:
        first = ahead(FAR)
        due = {n: first + timedelta(seconds=(n - far.start) / PACE) for n in far}
        side.each(lambda n: side.arm(n, due[n]), far)
        side.each(lambda n: side.arm(n, due.setdefault(n, ahead(NEAR))), paced(near, PACE))
        late = milliseconds_late(due)
        yield "beat", processes["beat"].family()[0].memory_info().rss / 1e6
    record.require([n for n, ms in late.items() if ms < 0], [], "calls that started early")
    yield from percentiles("far", late, far)
    yield from percentiles("near", late, near)


def disk(side: Cadence) -> Figures:
    """By how much each kind of call grows the table. Real ones: copies would compress too well."""
    wave, side, at = range(sized(6000)), SweptHere(), tomorrow()
    numbers = range(WAVES * len(wave))

    def keyed() -> None:
        delay_many(Delay(ordinary.s(n), at=at, overdue=None, key=f"order:{n}") for n in numbers)

    def finished() -> None:
        # With housekeeping in between, as over a day, so that old versions of rows make room.
        for _ in range(WAVES):
            side.release_signatures(map(batched.s, wave))
            _sweep_and_take(wave)
            store().settle()

    yield "waiting bytes", _growth(lambda: side.arm_many(numbers, at), "pending", len(numbers))
    yield "keyed bytes", _growth(keyed, "pending", len(numbers))
    # Last, or the others would move into the room that these leave.
    with side.running():
        yield "finished bytes", _growth(finished, "done", len(numbers))


def _growth(work: Callable[[], None], state: str, total: int) -> float:
    store().settle()
    size, before = store().size(), stored(Q(state=state))
    work()
    rows.expect(state, before + total)
    store().settle()
    return (store().size() - size) / total


def _messages(full: int) -> int:
    """moto takes tens of times longer over a message than a real broker does."""
    return sized(full // 20 if BROKER_URL.startswith("sqs:") else full)


def _plain_celery(worker: Process, numbers: range) -> Figures:
    """What the broker and the same worker can do with no delay and no database."""
    for number in WARM_UP:
        ordinary.delay(number)
    record.take(WARM_UP)
    worker.freeze()
    yield from cost(len(numbers), lambda: [ordinary.delay(n) for n in numbers]).figures("publish")

    def thaw_and_take(numbers: range) -> dict[int, float]:
        worker.thaw()
        return record.take(numbers)

    yield from _until_started(numbers, worker, thaw_and_take).figures("plain burst")


def _sweep_and_take(numbers: range) -> dict[int, float]:
    sweep()
    for _ in record.wait(len(numbers)):
        sweep(unless_recent=True)  # In beat's place, for any call that a worker hands back.
    wait_for(lambda: stored(RUNNING) == 0, "the outcomes to be written")
    return record.take(numbers)


def _until_started(
    numbers: range, worker: Process, run: Callable[[range], dict[int, float]]
) -> Cost:
    """The clock stops at the last start, not when the trial notices it."""
    moments: list[float] = []

    def work() -> None:
        moments.append(time.time())
        moments.append(max(run(numbers).values()))

    spent = cost(len(numbers), work, worker.pid)
    return replace(spent, seconds=moments[1] - moments[0])
