"""Decides which calls a queue has room for as messages. The others stay in the table."""

from collections import Counter, defaultdict
from collections.abc import Container, Iterable, Sequence
from math import ceil
from operator import attrgetter
from typing import Any, NamedTuple

from django.db.models import Q, Sum

from cadence_app import runtime
from cadence_app.celeryapp import registry
from cadence_app.core import clock
from cadence_app.core.conf import conf
from cadence_app.models import DelayedCall, State
from cadence_app.models.fields import as_microseconds
from cadence_app.storage import transitions
from cadence_app.storage.compiled import Select
from cadence_app.storage.connection import internal_connection
from cadence_app.storage.statements import ID

#: How many pending calls a sweep reads and takes up at a time.
PAGE = 1000
#: A queue holds this many messages that are due already, and as many for each `MOMENT` to come.
MESSAGES = 100
MOMENT = 50_000
#: The most bytes of arguments that a queue holds, counting those over `SMALL` each.
BYTES, SMALL = 8_000_000, 1000
#: However large its batches, so many calls of a batched target count as one message.
BATCHED = 10
#: The moment of every call that is due already.
DUE = 0


class Pending(NamedTuple):
    """What is read of a call to decide how it reaches a worker."""

    id: str
    wake_at: int
    start_by: int
    size: int
    queue: str
    task: str
    options: str | None
    remote: bool
    version: int
    attempt: int
    max_attempts: int
    lane: int


COLUMNS = (as_microseconds("wake_at"), transitions.start_by(), *Pending._fields[3:])
_page = Select(
    lambda region, after, until: Q(
        region=region, state=State.PENDING, wake_at__gt=after, wake_at__lte=until
    ),
    [ID, "wake_at", *COLUMNS[1:]],
    ["wake_at"],
)
_last_page = Select(_page.rule, _page.columns, ["-wake_at"])


def read(
    alias: str, region: int, until: int, limit: int, after: int = clock.EARLIEST - 1, skip: int = 0
) -> list[Pending]:
    """Return a page of pending calls, in the order in which they wake."""
    with internal_connection(alias) as using:
        rows = _page(using, region=region, after=after, until=until, limit=limit, skip=skip)
    return list(map(Pending._make, rows))


def read_newest(
    alias: str, region: int, until: int, limit: int, crowd: Container[tuple[str, str]]
) -> list[Pending]:
    """Return the last calls to wake by then, unless they are of these queues and tasks."""
    which = {"region": region, "after": clock.EARLIEST - 1, "until": until}
    calls: list[Pending] = []
    for most in 1, limit:
        with internal_connection(alias) as using:
            rows = map(Pending._make, _last_page(using, limit=most, **which))
        if not (calls := [call for call in rows if (call.queue, call.task) not in crowd]):
            break
    return calls


def read_queued(alias: str, calls: Any) -> Pending | None:
    """Return the first of some queued calls as it would be if it were pending."""
    with internal_connection(alias) as using:
        rows = list(calls.using(using).values_list("pk", *COLUMNS)[:1])
    return Pending(str(rows[0][0]), *rows[0][1:]) if rows else None


def read_beside(
    alias: str, region: int, at: int, limit: int, crowd: Iterable[tuple[str, str]]
) -> list[Pending]:
    """Return pending calls that wake at one instant, but for those of these queues and tasks."""
    others = [~Q(queue=queue, task=task) for queue, task in crowd]
    with internal_connection(alias) as using:
        calls: Any = DelayedCall.objects.using(using).filter(
            *others, region=region, state=State.PENDING, wake_at=at
        )
        return [Pending(str(pk), *row) for pk, *row in calls.values_list("pk", *COLUMNS)[:limit]]


def read_ids(alias: str, ids: Sequence[str], region: int, until: int) -> list[Pending]:
    """Return those that are pending in the region. The query has only ids, to use their index."""
    with internal_connection(alias) as using:
        rows: Any = DelayedCall.objects.using(using).filter(pk__in=ids)
        found = list(rows.values_list("pk", *COLUMNS, "state", "region", as_microseconds("due_at")))
    return [
        Pending(str(pk), *row)
        for pk, *row, state, rank, due in found
        if state == State.PENDING and rank == region and due <= until
    ]


def split(alias: str, calls: Sequence[Pending], now: int) -> tuple[list[Pending], list[Pending]]:
    """Return the calls that fit, and the others.

    The calls of one task, queue and moment all fit or none does, and the fewest go first. So a
    crowd leaves the room to others.
    """
    if not (calls and runtime.current().has_backlogs):
        return list(calls), []
    groups: dict[str, dict[tuple[int, str], list[Pending]]] = defaultdict(lambda: defaultdict(list))
    for call in calls:
        groups[call.queue][_moment(call.wake_at, now), call.task].append(call)
    fit: list[Pending] = []
    left: list[Pending] = []
    for queue, by_moment in groups.items():
        window = Window(alias, queue, now, max(by_moment)[0])
        totals: defaultdict[int, float] = defaultdict(float)
        for (moment, task), some in by_moment.items():
            totals[moment] += len(some) * _weight(task)
        for (moment, task), some in sorted(by_moment.items(), key=lambda g: (g[0][0], len(g[1]))):
            # A task that has a part in each page of a crowd would fill the window again and again.
            is_in_crowd = totals[moment] > MESSAGES and len(some) > max(1, MESSAGES / 10)
            (left if is_in_crowd or not window.admit(moment, task, some) else fit).extend(some)
    return sorted(fit, key=attrgetter("wake_at")), left


def _moment(due: int, now: int) -> int:
    return DUE if due <= now else due // MOMENT


def _weight(task: str) -> float:
    return 1 / min(registry.batch_size(registry.find(registry.current_name(task))) or 1, BATCHED)


class Window:
    """What one queue holds, up to the `last` moment. It is read only once it matters."""

    def __init__(self, alias: str, queue: str, now: int, last: int) -> None:
        self.alias, self.queue, self.now, self.last = alias, queue, now, last
        self._messages: defaultdict[int, float] | None = None
        self._bytes: int | None = None

    def admit(self, moment: int, task: str, calls: list[Pending]) -> bool:
        weight = len(calls) * _weight(task)
        if weight > MESSAGES or max(self.held(moment) + weight, self.held(DUE)) > MESSAGES:
            return False
        if size := sum(call.size for call in calls if call.size > SMALL):
            held = self._held_bytes()
            if held + size > BYTES and (held or len(calls) > 1):
                return False
            self._bytes = held + size
        self._held()[moment] += weight
        return True

    def held(self, moment: int) -> float:
        return self._held()[moment]

    def is_full_of(self, task: str) -> bool:
        most = ceil(MESSAGES / _weight(task))
        with internal_connection(self.alias) as using:
            late = self._sent(using, self.now + conf().recovery_delay).filter(task=task)
            return bool(late.order_by("wake_at").values("pk")[most - 1 : most])

    def _sent(self, using: str, until: int) -> Any:
        return DelayedCall.objects.using(using).filter(
            region=conf().region, state=State.SENT, wake_at__lte=until, queue=self.queue
        )

    def _held(self) -> defaultdict[int, float]:
        if self._messages is None:
            until = max(self.now, (self.last + 1) * MOMENT) + conf().recovery_delay
            most = ceil(MESSAGES * BATCHED * 2) + (conf().max_ahead if self.last else 0)
            with internal_connection(self.alias) as using:
                rows = self._sent(using, until).order_by("wake_at")
                found = list(rows.values_list(as_microseconds("due_at"), "task")[:most])
            self._messages = defaultdict(float)
            for (moment, task), n in Counter((_moment(d, self.now), t) for d, t in found).items():
                self._messages[moment] += n * _weight(task)
        return self._messages

    def _held_bytes(self) -> int:
        if self._bytes is None:
            with internal_connection(self.alias) as using:
                large = self._sent(using, clock.LATEST).filter(size__gt=SMALL)
                self._bytes = large.aggregate(total=Sum("size"))["total"] or 0
        return self._bytes
