"""Where the calls of a backlog wait.

A queued call lies on a shelf, with the others of its region, queue, priority and task. The shelf is
a number made of those, in that order, so one seek in the index `cadence_backlog` finds a queue's
next shelf. On a shelf the calls lie by turn and then by due time, so one range is the next slice.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple
from zlib import crc32

from django.db.models import Q

from cadence_app.models import State
from cadence_app.storage.compiled import Select
from cadence_app.storage.statements import ID
from cadence_app.storage.transitions import nearly_always, start_by

#: The widths in bits, from the lowest. The lowest bit of a task's is set if it cannot be sliced.
TASK_BITS, RANK_BITS, LINE_BITS = 25, 8, 30
LAST = 2**63 - 1
ORDER = ("shelf", "turn", "due_at")


class Shelf(NamedTuple):
    """A shelf that has calls, as its first call describes it."""

    number: int
    region: int
    queue: str
    task: str
    turn: str
    due_at: int
    size: int
    start_by: int

    @property
    def rank(self) -> int:
        """Return its place among the priorities. The lowest goes first."""
        return self.number >> TASK_BITS & ((1 << RANK_BITS) - 1)

    @property
    def needs_messages(self) -> bool:
        return bool(self.number & 1)


def number(region: int, queue: str, rank: int, task: str, *, needs_messages: bool) -> int:
    digest = crc32(task.encode()) % (1 << TASK_BITS) & ~1 | needs_messages
    return _line(region, queue) | rank << TASK_BITS | digest


def _line(region: int, queue: str) -> int:
    """Return the lowest shelf that a queue can have."""
    return crc32(f"{region} {queue}".encode()) % (1 << LINE_BITS) << (TASK_BITS + RANK_BITS)


def _last(shelf: int, bits: int) -> int:
    return shelf | ((1 << bits) - 1)


def _between(low: Any, high: Any) -> Q:
    return Q(shelf__gte=low, shelf__lte=high, turn__gte="") & nearly_always(Q(state=State.QUEUED))


_first = Select(_between, ("shelf", *Shelf._fields[1:-1], start_by()), ORDER)
_limits = Select(_between, (ID, start_by()), ORDER)


def of_queue(calls: Any, shelf: Shelf) -> Any:
    """Return those of the calls that are queued in this shelf's queue, in the index's order."""
    low = _line(shelf.region, shelf.queue)
    return calls.filter(_between(low, _last(low, TASK_BITS + RANK_BITS))).order_by(*ORDER)


def on(calls: Any, shelf: Shelf) -> Any:
    return calls.filter(_between(shelf.number, shelf.number)).order_by(*ORDER)


def _walk(using: str, low: int, high: int, bits: int = 0) -> Iterator[Shelf]:
    """Yield each shelf in a range, or the first of those that differ only in the lowest bits."""
    while low <= high and (rows := _first(using, low=low, high=high, limit=1)):
        yield (found := Shelf._make(rows[0]))
        low = _last(found.number, bits) + 1


def too_late(using: str, shelf: Shelf, now: int, among: int) -> list[str]:
    """Return the ids of those among a shelf's first calls that can no longer start."""
    rows = _limits(using, low=shelf.number, high=shelf.number, limit=among)
    return [call_id for call_id, limit in rows if limit < now]


def first_of_each_queue(using: str) -> list[Shelf]:
    return list(_walk(using, 0, LAST, TASK_BITS + RANK_BITS))


def every(using: str) -> list[Shelf]:
    return list(_walk(using, 0, LAST))


def next_in_turn(
    using: str, region: int, queue: str, served: dict[int, int], passed: set[int]
) -> Shelf | None:
    """Return the shelf of a queue's highest priority whose turn it is, other than those `passed`.

    `served` has the shelf that was last served in each rank.
    """
    low = _line(region, queue)
    high = _last(low, TASK_BITS + RANK_BITS)
    for head in _walk(using, low, high, TASK_BITS):
        end = _last(head.number, TASK_BITS)
        last = served.get(head.rank, -1)
        later = _walk(using, last + 1, end) if last >= head.number else ()
        for shelves in (later, [head], _walk(using, head.number + 1, end)):
            for shelf in shelves:
                # Another queue's digest might be the same.
                if shelf.number not in passed and shelf.queue == queue:
                    return shelf
    return None
