"""Runs each path from an empty table, at two sizes."""

import traceback
from collections.abc import Callable

from benchmarks.cost import Cost
from benchmarks.environment import sized
from benchmarks.measures import paths, reads
from benchmarks.record import require
from benchmarks.sides.cadence import Cadence
from benchmarks.timing import Figures

# A title, the path, and its small size.
Paths = list[tuple[str, Callable[[int], Cost], int]]
PORTABLE: Paths = [
    ("`delay()`", paths.arm, 100),
    ("`delay()` replacing a keyed call", paths.replace, 100),
    ("`cancel(key=)`", paths.cancel_by_key, 100),
    ("`delay_many`", paths.bulk, 2000),
    ("`delay_many`, new keys", paths.bulk_keyed, 2000),
    ("Hand-over to workers", paths.hand_over, 1000),
    ("Cancel by key prefix, half the table", paths.cancel_prefix, 1000),
]
OTHERS: Paths = [
    ("`delay_many`, replacing every key", paths.bulk_replace, 1000),
    ("`delay()` with 100 KB of arguments", paths.arm_large, 20),
    ("`reschedule()`", paths.move, 100),
    ("`adelay()`", paths.arm_async, 100),
    ("`acancel()`", paths.cancel_async, 100),
    ("`owner.delays.arm()`", paths.arm_owned, 100),
    ("`owner.delays.cancel()`", paths.cancel_owned, 100),
    ("Deleting owners by queryset", paths.delete_owners, 500),
    ("`.run_now()`", paths.run_now, 1000),
    ("`.replay()`", paths.replay, 1000),
    ("Pruning", paths.prune_old, 2000),
    ("`cadence status`, reports", reads.status, 10_000),
    ("Admin list, pages", reads.admin_list, 10_000),
]


def every_path(side: Cadence) -> Figures:
    return _time(PORTABLE + OTHERS)


def portable_paths(side: Cadence) -> Figures:
    return _time(PORTABLE)


def _time(chosen: Paths) -> Figures:
    def at_two_sizes(title: str, path: Callable[[int], Cost], full: int) -> Figures:
        small = sized(full, least=10)
        for size, spent in from_empty(path, small, 10 * small).items():
            yield f"{title} @ {size}", spent.rate

    return every({path[0]: at_two_sizes(*path) for path in chosen})


def from_empty(path: Callable[[int], Cost], *sizes: int) -> dict[int, Cost]:
    def run(size: int) -> Cost:
        Cadence().clear()
        return path(size)

    run(5)  # Pays for imports and prepared statements.
    return {size: run(size) for size in sizes}


def every(runs: dict[str, Figures]) -> Figures:
    """A path that fails does not stop the others; the trial fails once they have all run."""
    failed = []
    for title, figures in runs.items():
        try:
            yield from figures
        except Exception:
            traceback.print_exc()
            failed.append(title)
    require(failed, [], "failed paths")
