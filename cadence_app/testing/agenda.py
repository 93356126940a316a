"""What a timeline must do next: when to sweep, and in which order to deliver."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import batched, product
from uuid import UUID

from django.db.models import Min

from cadence_app import runtime
from cadence_app.brokers.memory import Message
from cadence_app.celeryapp import call_header, registry
from cadence_app.core import clock
from cadence_app.core.conf import conf
from cadence_app.dispatch import intake, window
from cadence_app.dispatch.scheduler.occurrences import advance
from cadence_app.models import DelayedCall, Schedule, State
from cadence_app.storage import databases

#: This many ids are within every database's limit on parameters.
IDS = 500


def is_ours(message: Message) -> bool:
    return call_header.NAME in message.headers or message.task in registry.CHORES


def first_waking() -> int:
    """Return when any call or schedule next needs a sweep."""
    wakings = (wake for alias in databases.aliases() for wake in _wakings(alias))
    return min(wakings, default=clock.LATEST)


def _wakings(alias: str) -> Iterator[int]:
    for region in conf().regions:
        live = {"region": region, "wake_at__lte": clock.LATEST}
        calls = DelayedCall._base_manager.using(alias).filter(**live).values_list("wake_at")
        # The few sent and running calls are sorted. The many pending ones are read by their index.
        for states in ([State.PENDING], [State.SENT, State.RUNNING]):
            first = calls.filter(state__in=states).order_by("wake_at")[:1]
            yield from (clock.instant(moment) for (moment,) in first)
        schedules = Schedule._base_manager.using(alias).filter(**live)
        wake, due = schedules.aggregate(Min("wake_at"), Min("next_at")).values()
        if due and clock.instant(due) <= clock.now() < clock.instant(wake):
            # A schedule waits for its last call, and until it wakes a sweep would not look at it.
            due = schedules.filter(next_at__gt=clock.now()).aggregate(first=Min("next_at"))["first"]
        yield from (clock.instant(moment) for moment in (wake, due) if moment)


def send_what_is_near() -> int:
    """Do only the sending of a sweep, which is all that most moments need, and count the calls."""
    count, until = 0, runtime.current().horizon(clock.now())
    for alias, region in product(databases.aliases(), conf().regions):
        due = Schedule._base_manager.using(alias).filter(region=region, wake_at__lte=until)
        if ids := [pk.hex for pk in due.values_list("pk", flat=True)]:
            advance(alias, ids, until)
        sent = window.PAGE
        while sent == window.PAGE:
            calls = window.read(alias, region, until, window.PAGE)
            count += (sent := intake.take(alias, region, calls).sent)
    return count


def in_due_order(messages: list[Message]) -> list[Message]:
    """Sort messages by their calls' due times, and then in the order of arming.

    The times are read from the rows, because a message that was sent late does not carry one.
    """
    if len(messages) < 2:
        return messages
    by_alias: dict[str, dict[UUID, list[Message]]] = defaultdict(lambda: defaultdict(list))
    for message in messages:
        if header := message.headers.get(call_header.NAME):
            read = call_header.read(header)
            for call_id in read.ids(message.headers["id"], message.body[0]):
                by_alias[read.alias][UUID(call_id)].append(message)
    calls = []
    for alias, by_id in by_alias.items():
        for some in batched(by_id, IDS):
            rows = (
                DelayedCall._base_manager.using(alias)
                .filter(pk__in=some)
                .values_list("due_at", "pk")
            )
            calls += [(due, pk, alias) for due, pk in rows]
    ordered = [message for _, pk, alias in sorted(calls) for message in by_alias[alias][pk]]
    return list(dict.fromkeys([*ordered, *messages]))
