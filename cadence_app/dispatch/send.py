"""The one way from a claimed call to the broker, and back to the row if it does not get there."""

import logging
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from cadence_app import runtime
from cadence_app.brokers.base import REFUSED
from cadence_app.celeryapp.message import BrokerDown, Rejected, TaskMessage
from cadence_app.core import clock, events
from cadence_app.core.conf import conf
from cadence_app.dispatch.composer import Composer, needs_payload
from cadence_app.models import DelayedCall
from cadence_app.storage import statements
from cadence_app.storage.attempts import MAX_REASON, storable
from cadence_app.storage.compiled import Update
from cadence_app.storage.connection import internal_connection
from cadence_app.storage.statements import Claimed

log = logging.getLogger(__name__)

#: The number of messages that are written and published together. Many more would outlive the
#: garbage collector's young generations.
BUNDLE = 50
#: When a probe arrives, every earlier message is sent again. If it might overtake more messages
#: than this it goes as an ordinary copy, because each probe could otherwise double a backlog.
MAX_OVERTAKEN = 1000

type Publish = Callable[[Sequence[TaskMessage]], Rejected]


def send(
    alias: str, claim: Update, publish: Publish | None = None, bundle: int = BUNDLE, **which: Any
) -> int:
    """Claim calls, publish them, and count them.

    On `BrokerDown`, the calls that were not published are released before it is raised.
    """
    now, settings = clock.now(), conf()
    with internal_connection(alias) as using:
        rows = claim(
            using, now=now, recovery_delay=settings.recovery_delay, home=settings.region, **which
        )
    calls = list(map(Claimed._make, rows))
    probed = which["queue"] if claim is statements.probe else None
    drop_and_publish(alias, calls, now, which["region"], publish, bundle, probed)
    return len(calls)


def drop_and_publish(
    alias: str,
    calls: Sequence[Claimed],
    now: int,
    region: int,
    publish: Publish | None = None,
    bundle: int = BUNDLE,
    probed: str | None = None,
) -> None:
    """Publish calls that were claimed from `region` at `now`, and drop those that are too late.

    A probe names its queue.
    """
    if any(call.start_by < now for call in calls):
        with runtime.current().allowing_for_skew(alias):
            now = min(now, clock.now())
        if late := [call.id for call in calls if call.start_by < now]:
            with internal_connection(alias) as using:
                dropped = statements.drop(using, now=now, ids=late)
            events.dropped(alias, dropped, now)
    publish = publish or runtime.current().publish
    by_id = {call.id: call for call in calls}
    unsent = set(by_id)
    try:
        probe = probed is not None and runtime.current().overtakable(probed) <= MAX_OVERTAKEN
        composer = Composer(alias, now, probe=probe, bundle=bundle)
        for some in _with_payloads(alias, [call for call in calls if call.start_by >= now]):
            for messages in composer.bundles(some):
                if probed is None:  # A probe keeps the queue that it tests.
                    _update_queues(alias, messages, by_id)
                _handle_rejected(alias, publish(messages), by_id, composer.unsendable)
                unsent -= {*message.call_ids for message in messages}
                unsent |= {call.id for call, _ in composer.unsendable}
    except BrokerDown:
        with internal_connection(alias) as using:
            statements.give_back(using, ids=list(unsent), region=region)
        raise
    for call, error in composer.unsendable:
        reject(alias, [call.id], call.version, f"It cannot be sent: {error!r}")


def reject(alias: str, ids: list[str], version: int, reason: str) -> None:
    """Fail waiting calls that can never start."""
    reason = storable(reason, MAX_REASON)
    with internal_connection(alias) as using:
        rows = statements.reject(using, now=clock.now(), reason=reason, ids=ids, version=version)
    events.ended("failed", alias, rows, reason)


def _with_payloads(alias: str, calls: list[Claimed]) -> Iterator[list[Claimed]]:
    """Yield the calls whose payloads were claimed with them, and then load each large one alone."""
    large = {call.id: call for call in calls if call.payload is None and needs_payload(call)}
    yield [call for call in calls if call.id not in large] if large else calls
    for call in large.values():
        with internal_connection(alias) as using:
            row = DelayedCall.objects.using(using).filter(pk=call.id, version=call.version)
            loaded = [call._replace(payload=text) for text in row.values_list("payload", flat=True)]
        yield loaded


def _update_queues(alias: str, messages: list[TaskMessage], by_id: dict[str, Claimed]) -> None:
    """Store each queue that has changed since arming, as recovery works queue by queue."""
    moved: dict[str, list[str]] = defaultdict(list)
    for message in messages:
        if message.route.queue != by_id[message.call_ids[0]].queue:
            moved[message.route.queue] += message.call_ids
    for queue, ids in moved.items():
        with internal_connection(alias) as using:
            statements.reroute(using, ids=ids, queue=queue)


def _handle_rejected(
    alias: str,
    rejected: Rejected,
    by_id: dict[str, Claimed],
    unsendable: list[tuple[Claimed, Exception]],
) -> None:
    """Postpone calls that a queue refused for now, and add the others to `unsendable`."""
    refused: dict[str, tuple[Exception, list[str]]] = {}
    for message, error in rejected:
        if isinstance(error, REFUSED):
            ids = refused.setdefault(message.route.queue, (error, []))[1]
            ids += message.call_ids
        else:
            unsendable += [(by_id[call_id], error) for call_id in message.call_ids]
    for queue, (error, ids) in refused.items():
        log.warning("The queue %r refused %d calls, which will wait: %r", queue, len(ids), error)
        with internal_connection(alias) as using:
            # They wake beyond this sweep's reach, and within the next one's.
            statements.postpone(using, ids=ids, wake_at=runtime.current().horizon(clock.now()) + 1)
