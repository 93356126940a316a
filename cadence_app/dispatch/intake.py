"""Takes pending calls up: as messages if their queue has room, and otherwise onto shelves."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import NamedTuple

from cadence_app import runtime
from cadence_app.celeryapp import payload, registry, routing
from cadence_app.core import clock, events
from cadence_app.dispatch import drains, window
from cadence_app.dispatch.send import BUNDLE, Publish, send
from cadence_app.dispatch.window import Pending
from cadence_app.models import DelayedCall
from cadence_app.models.states import Lane
from cadence_app.storage import shelves, statements
from cadence_app.storage.connection import internal_connection

#: A call that is later than this does not overtake those of its task that are queued.
ON_TIME = clock.SECOND
#: The fields that decide a call's shelf.
KIND = slice(Pending._fields.index("queue"), None)


class Taken(NamedTuple):
    #: These two count the calls that are no longer pending.
    sent: int
    shelved: int
    #: The calls that are not due yet, and for which there is no room.
    left: list[Pending]


class Place(NamedTuple):
    shelf: int
    queue: str
    rank: int


def take(
    alias: str,
    region: int,
    calls: Sequence[Pending],
    publish: Publish | None = None,
    bundle: int = BUNDLE,
    on_shelved: Callable[[], None] = lambda: None,
) -> Taken:
    """Send or shelve pending calls, and drop those that are too late. Raises `BrokerDown`.

    `on_shelved` is called before workers are told, so that what it sends does not wait behind them.
    """
    now = clock.now()
    fit, crowded = window.split(alias, calls, now)
    if runtime.current().has_backlogs:
        fit, overtaking = _unless_overtaking(alias, region, fit, now)
        crowded += overtaking
    groups: dict[tuple[Place, int], list[str]] = defaultdict(list)
    places, left, late = Places(alias, region), [], []
    for call in crowded:
        if call.wake_at > now:
            left.append(call)
        elif call.start_by < now:
            late.append(call.id)
        elif place := places.of(call):
            groups[place, call.version].append(call.id)
        else:
            fit.append(call)
    sent = 0
    if ids := [call.id for call in fit]:
        which = {"region": region, "ids": ids, "until": runtime.current().horizon(now)}
        sent = send(alias, statements.claim_ids, publish, bundle, **which)
    shelved, ranks = _shelve(alias, groups)
    if count := shelved + drop(alias, late):
        on_shelved()
    for queue, rank in ranks.items():
        drains.start(alias, region, queue, rank, publish)
    return Taken(sent, count, left)


def _unless_overtaking(
    alias: str, region: int, calls: list[Pending], now: int
) -> tuple[list[Pending], list[Pending]]:
    """Set apart the late calls of a queue and task that have a backlog, such as its last few."""
    if all(call.wake_at > now - ON_TIME for call in calls):
        return calls, []
    with internal_connection(alias) as using:
        queued = {(s.queue, s.task) for s in shelves.every(using) if s.region == region}
    apart: tuple[list[Pending], list[Pending]] = [], []
    for call in calls:
        apart[call.wake_at <= now - ON_TIME and (call.queue, call.task) in queued].append(call)
    return apart


def drop(alias: str, ids: list[str]) -> int:
    if not ids:
        return 0
    with runtime.current().allowing_for_skew(alias):
        now = clock.now()
    with internal_connection(alias) as using:
        dropped = statements.drop(using, now=now, ids=ids)
    events.dropped(alias, dropped, now)
    return len(dropped)


def _shelve(alias: str, groups: dict[tuple[Place, int], list[str]]) -> tuple[int, dict[str, int]]:
    """Return how many calls were shelved, and the first rank among them in each queue."""
    count, ranks = 0, dict[str, int]()
    for ((shelf, queue, rank), version), ids in groups.items():
        with internal_connection(alias) as using:
            rows = statements.shelve(using, ids=ids, version=version, shelf=shelf, queue=queue)
        if rows:
            count += len(rows)
            ranks[queue] = min(rank, ranks.get(queue, rank))
    return count, ranks


class Places:
    """Finds the shelf of each call. A call has none if no drain message could reach its workers."""

    def __init__(self, alias: str, region: int) -> None:
        self.alias, self.region = alias, region
        self._known: dict[tuple[object, ...], Place | None] = {}

    def of(self, call: Pending) -> Place | None:
        kind = tuple(call)[KIND]
        if kind in self._known:
            return self._known[kind]
        name = registry.current_name(call.task)
        task = None if call.remote else registry.find(name)
        try:
            if call.remote:
                route = routing.own_route()
            elif task is None:
                route = routing.route(name, task, call.options, (), {}, call.queue)
            elif not (route := routing.fixed_route(name, task, call.options)):  # type: ignore[assignment]
                route = routing.route(name, task, call.options, *self._arguments(call), call.queue)
                return self._place(call, route)
            self._known[kind] = self._place(call, route)
        except Exception:
            return None  # Sending it fails it, and gives the reason.
        return self._known[kind]

    def _arguments(self, call: Pending) -> tuple[list[object], dict[str, object]]:
        with internal_connection(self.alias) as using:
            text = (
                DelayedCall.objects.using(using).values_list("payload", flat=True).get(pk=call.id)
            )
        args, kwargs = payload.decode(text)
        return args, kwargs

    def _place(self, call: Pending, route: routing.Route) -> Place | None:
        if not routing.is_to_plain_queue(route):
            return None
        # Only a first attempt that is not also the last may be lost without having begun.
        shares = not call.attempt and call.max_attempts > 1 and call.lane == Lane.WAITING
        drain = registry.celery_app().tasks[registry.DRAIN]
        own_limits = any(
            route.message.get(limit) not in (None, getattr(drain, limit))
            for limit in ("time_limit", "soft_time_limit")
        )
        rank = routing.rank(min(max(route.publish.get("priority", 0), 0), routing.MAX_PRIORITY))
        alone = bool(call.remote or own_limits or not shares)
        shelf = shelves.number(self.region, route.queue, rank, call.task, needs_messages=alone)
        return Place(shelf, route.queue, rank)
