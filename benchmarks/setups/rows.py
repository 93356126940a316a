"""The rows of the comparison, and how a set-up stands on each."""

from dataclasses import dataclass
from statistics import median

from benchmarks.results import Result
from benchmarks.setups.plan import REFERENCE, Setup

TOO_SLOW = 3
PROCESSES = ("caller", "worker", "database", "broker")


@dataclass(frozen=True)
class Row:
    title: str
    part: str
    figure: str
    #: Calls a second, with a profile. Otherwise less is better.
    rate: bool = True

    def value(self, result: Result, setup: Setup) -> float | None:
        values = result.values(setup.name, self.figure)
        return median(values) if values else None

    def slowdown(self, result: Result, setup: Setup) -> float | None:
        """How many times as long it takes as the reference."""
        ours, theirs = self.value(result, setup), self.value(result, REFERENCE)
        if not ours or not theirs:
            return None
        return theirs / ours if self.rate else ours / theirs

    def marked(self, result: Result, setup: Setup) -> bool:
        return (self.slowdown(result, setup) or 0) > TOO_SLOW

    def profile(self, result: Result, setup: Setup) -> list[float]:
        """Microseconds for one call: in all, on each process's CPU, and waiting.

        All are of the median round, the slower if there are two, so that they add up.
        """
        rates = result.values(setup.name, self.figure)
        index = rates.index(sorted(rates)[(len(rates) - 1) // 2])
        cpu = [result.values(setup.name, f"{self.figure}/{who}")[index] for who in PROCESSES]
        total = 1e6 / rates[index]
        return [total, *cpu, max(0, total - sum(cpu))]


BURST = Row("Burst of ordinary tasks", "flow", "burst")
CALLS = [
    Row("One `delay()`", "calls", "arm"),
    Row("One `delay()`, new key", "calls", "keyed"),
    Row("One `delay()`, replacing", "calls", "replace"),
    Row("One `cancel()`", "calls", "cancel"),
    Row("One `reschedule()`", "calls", "reschedule"),
    Row("One `owner.delays.arm()`", "calls", "owned"),
    Row("One `schedule()`", "calls", "schedule"),
    Row("`delay_many`", "calls", "bulk"),
    Row("`delay_many`, new keys", "calls", "bulk keyed"),
    Row("`.cancel()` by key prefix", "calls", "cancel many"),
    Row("`.run_now()`", "calls", "run now"),
    Row("`.replay()`", "calls", "replay"),
    Row("Hand-over of schedules, all due at once", "calls", "occurrences"),
    Row("Pruning", "calls", "prune"),
    Row("Idle sweeps", "calls", "idle sweep"),
    Row("`cadence status`, reports", "calls", "status"),
    Row("Admin list, pages", "calls", "admin"),
]
DELIVERY = [
    Row("Hand-over to workers", "flow", "hand-over"),
    BURST,
    Row("Burst of batched targets", "flow", "batched"),
    Row("p99 lateness, armed far ahead, ms", "punctuality", "far p99", rate=False),
    Row("p99 lateness, armed 200 ms ahead, ms", "punctuality", "near p99", rate=False),
]
PLAIN_CELERY = [
    Row("Plain Celery: `task.delay()`", "flow", "publish"),
    Row("Plain Celery: burst", "flow", "plain burst"),
]
SIZES = [
    Row("Waiting call, bytes on disk", "disk", "waiting bytes", rate=False),
    Row("Waiting call with a key, bytes on disk", "disk", "keyed bytes", rate=False),
    Row("Finished call, bytes on disk", "disk", "finished bytes", rate=False),
    Row("Worker's main process, MB resident", "flow", "worker parent", rate=False),
    Row("Worker's child, MB resident", "flow", "worker child", rate=False),
    Row("Beat, MB resident", "punctuality", "beat", rate=False),
]
