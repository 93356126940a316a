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

#: Messages written and published together. Many more would outlive the young garbage collections.
BUNDLE = 50
#: A probe that arrives has all before it sent again. Where it may have overtaken more than this,
#: it goes as an ordinary copy, or each probe could double a backlog.
MOST_OVERTAKEN = 1000

Publish = Callable[[Sequence[TaskMessage]], Rejected]


def send(
    alias: str, claim: Update, publish: Publish | None = None, bundle: int = BUNDLE, **which: Any
) -> int:
    """Claim calls, publish them, and count them. Raises `BrokerDown` after releasing the rest."""
    now, settings = clock.now(), conf()
    with internal_connection(alias) as using:
        rows = claim(
            using, now=now, recovery_delay=settings.recovery_delay, home=settings.region, **which
        )
        calls = list(map(Claimed._make, rows))
        late = [call.id for call in calls if call.start_by < now]
        dropped = statements.drop(using, now=now, ids=late) if late else []
    events.dropped(alias, dropped, now)
    probed = which["queue"] if claim is statements.probe else None
    hand_over(alias, calls, now, which["region"], publish, bundle, probed)
    return len(calls)


def hand_over(
    alias: str,
    calls: Sequence[Claimed],
    now: int,
    region: int,
    publish: Publish | None = None,
    bundle: int = BUNDLE,
    probed: str | None = None,
) -> None:
    """Publish calls that were claimed from `region` at `now`. A probe names its queue."""
    publish = publish or runtime.current().publish
    by_id = {call.id: call for call in calls}
    unsent = set(by_id)
    try:
        probe = probed is not None and runtime.current().overtakable(probed) <= MOST_OVERTAKEN
        composer = Composer(alias, now, probe=probe, bundle=bundle)
        for some in _loads(alias, [call for call in calls if call.start_by >= now]):
            for letters in composer.letters(some):
                if probed is None:  # A probe speaks for the queue that it was in.
                    _note_queues(alias, letters, by_id)
                _take_back(alias, publish(letters), by_id, composer.unfit)
                unsent -= {*letter.call_ids for letter in letters}
                unsent |= {call.id for call, _ in composer.unfit}
    except BrokerDown:
        with internal_connection(alias) as using:
            statements.give_back(using, ids=list(unsent), region=region)
        raise
    for call, error in composer.unfit:
        reject(alias, [call.id], call.version, f"It cannot be sent: {error!r}")


def reject(alias: str, ids: list[str], version: int, reason: str) -> None:
    reason = storable(reason, MAX_REASON)
    with internal_connection(alias) as using:
        rows = statements.reject(using, now=clock.now(), reason=reason, ids=ids, version=version)
    events.ended("failed", alias, rows, reason)


def _loads(alias: str, calls: list[Claimed]) -> Iterator[list[Claimed]]:
    """First the calls that are ready, then each large one with its payload."""
    large = {call.id: call for call in calls if call.payload is None and needs_payload(call)}
    yield [call for call in calls if call.id not in large] if large else calls
    for call in large.values():
        with internal_connection(alias) as using:
            row = DelayedCall.objects.using(using).filter(pk=call.id, version=call.version)
            loaded = [call._replace(payload=text) for text in row.values_list("payload", flat=True)]
        yield loaded


def _note_queues(alias: str, letters: list[TaskMessage], by_id: dict[str, Claimed]) -> None:
    """Routes may have changed since arming, and lost messages are looked for queue by queue."""
    moved: dict[str, list[str]] = defaultdict(list)
    for letter in letters:
        if letter.route.queue != by_id[letter.call_ids[0]].queue:
            moved[letter.route.queue] += letter.call_ids
    for queue, ids in moved.items():
        with internal_connection(alias) as using:
            statements.reroute(using, ids=ids, queue=queue)


def _take_back(
    alias: str,
    returned: Rejected,
    by_id: dict[str, Claimed],
    unfit: list[tuple[Claimed, Exception]],
) -> None:
    refused: dict[str, tuple[Exception, list[str]]] = {}
    for letter, error in returned:
        if isinstance(error, REFUSED):
            ids = refused.setdefault(letter.route.queue, (error, []))[1]
            ids += letter.call_ids
        else:
            unfit += [(by_id[call_id], error) for call_id in letter.call_ids]
    for queue, (error, ids) in refused.items():
        log.warning("The queue %r refused %d calls, which will wait: %r", queue, len(ids), error)
        with internal_connection(alias) as using:
            # Beyond this sweep's reach, within the next one's.
            statements.postpone(using, ids=ids, wake_at=runtime.current().horizon(clock.now()) + 1)
