"""Each target, as a comparison within one run of one measure, and its verdict."""

from collections.abc import Callable
from dataclasses import dataclass
from operator import ge, le, lt, sub, truediv
from statistics import median

from benchmarks.results import Results

Figure = tuple[str, str]  # A side, and the name of one of its figures.
RELATIONS: dict[str, Callable[[float, float], bool]] = {"≥": ge, "≤": le, "<": lt}


@dataclass(frozen=True)
class Outcome:
    """`verdict` is "holds" or "misses"; or "failed" or "not run", and then there is no value."""

    verdict: str
    value: float | None = None
    by_round: tuple[float, ...] = ()
    peer: Figure | None = None


@dataclass(frozen=True)
class Target:
    """Cadence's `figure` must stand in `relation` to `bound`.

    With `peers`, what is judged is the ratio of the medians, or their `difference`. Of several
    peers the one with the lowest median is taken: they are only used where lower is better.
    """

    title: str
    measure: str
    figure: str
    unit: str
    relation: str
    bound: float
    peers: tuple[Figure, ...] = ()
    difference: bool = False

    def judge(self, results: Results) -> Outcome:
        if (result := results.get(self.measure)) is None:
            return Outcome("not run")
        needed = [("cadence", self.figure), *self.peers]
        if missing := {side for side, figure in needed if not result.values(side, figure)}:
            return Outcome("failed" if missing & result.failures.keys() else "not run")
        ours = result.values("cadence", self.figure)
        if not self.peers:
            return self._outcome(median(ours), ours)
        peer = min(self.peers, key=lambda figure: median(result.values(*figure)))
        theirs, compare = result.values(*peer), sub if self.difference else truediv
        by_round = list(map(compare, ours, theirs, strict=False))
        return self._outcome(compare(median(ours), median(theirs)), by_round, peer)

    def _outcome(self, value: float, by_round: list[float], peer: Figure | None = None) -> Outcome:
        holds = RELATIONS[self.relation](value, self.bound)
        return Outcome("holds" if holds else "misses", value, tuple(by_round), peer)


@dataclass(frozen=True)
class EveryRound(Target):
    """A promise, not a tendency: the worst round is judged, where others take the median."""

    def _outcome(self, value: float, by_round: list[float], peer: Figure | None = None) -> Outcome:
        return super()._outcome((min if self.relation == "≥" else max)(by_round), by_round, peer)


TASK_DELAY = ("celery", "task.delay")


def _rate(title: str, measure: str, figure: str, times: float, peer: Figure) -> Target:
    return Target(title, measure, figure, "/s", "≥", times, (peer,))


def _lateness(title: str, figure: str) -> Target:
    return Target(title, "lateness", figure, "ms", "≤", 5, (("celery", figure),), difference=True)


def _at_scale(rows: str) -> list[Target]:
    return [
        Target(
            f"10 million {rows}: {title}",
            *("scale", f"{figure}, {rows}", unit, "≤", times),
            peers=(("cadence", f"{figure}, small"),),
        )
        for title, figure, unit, times in [
            ("sweep time", "sweep", "ms", 1.5),
            ("p99 lateness", "p99", "ms", 1.5),
            ("worker memory", "worker", "MB", 1.1),
            ("beat memory", "beat", "MB", 1.1),
        ]
    ]


def _cpu(title: str, figure: str) -> Target:
    queues = (("procrastinate", figure), ("pgqueuer", figure))
    return Target(title, "cpu", figure, "% of a core", "<", 0.5, queues)


def _flood(title: str, measure: str) -> list[Target]:
    at_rest = (("cadence", "worker at rest"),)
    return [
        Target(f"{title}: ran once, or cancelled", measure, "accounted", "%", "≥", 100),
        Target(f"{title}: peak worker memory", measure, "worker peak", "MB", "≤", 2, at_rest),
        Target(f"{title}: p99 of `cancel()`", measure, "cancel p99", "ms", "≤", 10),
    ]


TARGETS = [
    _lateness("p99 lateness, 200,000 pending, armed far ahead", "far p99"),
    _lateness("p99 lateness, 200,000 pending, armed 200 ms ahead", "near p99"),
    EveryRound("Earliest start, after the due time", "lateness", "earliest", "ms", "≥", 0),
    _rate("One `delay()`", "arm", "arm", 1, TASK_DELAY),
    _rate("One keyed `delay()`", "arm", "keyed", 1, TASK_DELAY),
    _rate("One `cancel()`", "arm", "cancel", 1, TASK_DELAY),
    EveryRound("Statements in a `delay()`", "arm", "arm statements", "", "≤", 1),
    EveryRound("Statements in a keyed `delay()`", "arm", "keyed statements", "", "≤", 1),
    EveryRound("Statements in a `cancel()`", "arm", "cancel statements", "", "≤", 1),
    _rate("`delay_many`", "arm", "bulk", 30, TASK_DELAY),
    _rate("`delay_many`", "arm", "bulk", 2, ("pgqueuer", "bulk")),
    _rate("Hand-over to workers", "handover", "hand-over", 5, TASK_DELAY),
    _rate("Hand-over to workers", "handover", "hand-over", 10, ("redbeat", "hand-over")),
    _rate("Burst of ordinary tasks", "burst", "burst", 10, ("celery", "burst")),
    _rate("Burst of ordinary tasks", "burst", "burst", 4, ("clocked", "burst")),
    _rate("Burst of batched targets", "burst", "batched", 2, ("pgqueuer", "burst")),
    _rate("Backlog of short tasks", "backlog", "short", 10, ("celery", "short")),
    _rate("Backlog of short tasks", "backlog", "short", 1, ("pgqueuer", "burst")),
    *(
        _rate(f"Backlog of tasks that take {kind}", "backlog", kind, 1, ("celery", kind))
        for kind in ("one query", "10 ms", "1 s")
    ),
    _rate(
        "Backlog in 10,000 partitions",
        "backlog",
        "10000 partitions",
        0.67,
        ("cadence", "2 partitions"),
    ),
    *(
        _rate(
            f"Backlog, 2 ms from the database, {pool}",
            "backlog",
            f"{pool}, far",
            0.5,
            ("cadence", f"{pool}, near"),
        )
        for pool in ("prefork", "threads")
    ),
    Target("Behind a million: p99 lateness of another task", "behind", "task p99", "ms", "<", 100),
    Target(
        "Behind a million: p99 lateness of another partition",
        "behind",
        "partition p99",
        "ms",
        "<",
        100,
    ),
    Target("Behind a million: p99 wait of `task.delay()`", "behind", "plain p99", "ms", "<", 250),
    Target("Behind a million: the broker's added memory", "behind", "broker", "MB", "<", 10),
    *_at_scale("pending"),
    *_at_scale("finished"),
    _cpu("CPU, idle, 100,000 pending", "idle"),
    _cpu("CPU, 20 calls a second, 100,000 pending", "busy"),
    *_flood("A million due at once, 9 in 10 batched", "flood"),
    *_flood("A million due at once, none batched", "flood_ordinary"),
]


SCHEDULE_TARGETS = [
    Target(
        "Idle sweep, 100,000 stored",
        *("schedules_held", "idle", "ms", "≤", 1.5, (("cadence", "idle, none"),)),
    ),
    *(
        Target(
            f"{rank} lateness of occurrences, 100,000 stored",
            *("schedules_held", f"occurrence {rank}", "ms", "≤", bound),
            peers=(("cadence", f"delay {rank}"),),
            difference=True,
        )
        for rank, bound in [("p50", 1), ("p99", 5)]
    ),
    EveryRound("Earliest start, after the due time", "schedules_held", "earliest", "ms", "≥", 0),
    *(
        _rate(f"100,000 due at once: {title}", "schedules_due", figure, 0.5, ("cadence", "plain"))
        for title, figure in [
            ("one cron, first occurrence", "cron, first"),
            ("one cron, fired before", "cron"),
            ("`every`, distinct anchors, fired before", "every"),
        ]
    ),
]
