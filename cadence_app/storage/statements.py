"""The transitions on hot paths, as statements that are compiled once."""

from typing import Any, NamedTuple

from django.db import connections
from django.db.models import Case, When

from cadence_app.celeryapp import ends
from cadence_app.models.states import Lane, State
from cadence_app.storage import transitions as rules
from cadence_app.storage.backends import Connection, get_backend
from cadence_app.storage.compiled import Among, IdText, Param, Update

ID = IdText("id")
#: What `events` needs to know of a call that has ended.
EVENT_COLUMNS = (ID, "task", "due_at", "attempt")

#: A claim leaves larger payloads to be read one at a time, so that a batch fits in memory.
INLINE_PAYLOAD = 16_384


class Claimed(NamedTuple):
    """A call that is to be published. After the first two, its fields are plain columns."""

    id: str
    start_by: int
    version: int
    task: str
    queue: str
    options: str | None
    remote: bool
    due_at: int
    lane: int
    attempt: int
    retries: int
    size: int
    context: str | None
    payload: str | None


class Started(NamedTuple):
    id: str
    due_at: int
    attempt: int
    start_by: int
    slot: str | None
    trail: str | None
    occurs_at: int | None
    context: str | None
    trace: str | None
    owner: str | None
    armings: int
    #: The payload is read only if the message does not carry the arguments.
    payload: str | None = None

    @property
    def own_time(self) -> int:
        """Return the due time that the target sees.

        An occurrence keeps its time in the schedule, even on a retry.
        """
        return self.occurs_at or self.due_at


class InSlice(NamedTuple):
    """What a slice needs of each of its calls besides `Started`."""

    version: int
    options: str | None
    turn: str


class Ending(Update):
    """A statement whose rule depends on `ends.are_watched`, and is compiled for each answer."""

    def compiled(self, connection: Connection, one_id: bool = False) -> Any:
        variant = connection.vendor, one_id, ends.are_watched()
        if variant not in self._compiled:
            self._compiled[variant] = get_backend(connection).compile(connection, self, one_id)
        return self._compiled[variant]


def _columns(row: Any, **special: Any) -> list[Any]:
    return [({"id": ID} | special).get(name, name) for name in row._fields]


CLAIMED = _columns(
    Claimed,
    start_by=rules.start_by(),
    payload=Case(When(size__lte=INLINE_PAYLOAD, then="payload")),
)
STARTED = _columns(Started, start_by=rules.start_by(first_attempt=1), slot=IdText("slot"))

# The caller's side. These statements wait for locks, because the caller relies on their answer.

_CANCEL_COLUMNS = (*EVENT_COLUMNS, "state")
cancel_waiting = Ending(
    lambda now, ids: rules.cancel(now).only(Among(ids)), returning=_CANCEL_COLUMNS
)
cancel_id = Ending(
    lambda now, ids: rules.cancel_or_halt(now).only(Among(ids)), returning=_CANCEL_COLUMNS
)
cancel_slot = Ending(
    lambda now, slot: rules.cancel_or_halt(now).only(slot=slot), returning=_CANCEL_COLUMNS
)
cancel_slots = Ending(
    lambda now, slots: rules.cancel_or_halt(now).only(Among(slots, "slot")),
    returning=_CANCEL_COLUMNS,
)
expire = Update(lambda at, slots: rules.expire(at).only(Among(slots, "slot")))
reschedule_id = Update(lambda due, ids: rules.reschedule(due).only(Among(ids)), returning=["state"])
reschedule_slot = Update(
    lambda due, slot: rules.reschedule(due).only(slot=slot, lane=Lane.WAITING),
    returning=[ID],
    one_row=True,
)
replay = Update(lambda now, ids: rules.replay(now).only(Among(ids)), returning=[ID])
replay_in_lane = Update(lambda now, lane, ids: rules.replay(now, lane).only(Among(ids)))

# The sweep's side. These, and the worker's, never wait for a caller's open transaction.

claim_ids = Update(
    lambda now, recovery_delay, home, region, ids, until: rules.claim(
        now, recovery_delay, home
    ).only(Among(ids), region=region, due_at__lte=until),
    returning=CLAIMED,
    skip_locked=True,
)
probe = Update(
    lambda now, recovery_delay, home, region, queue: rules.probe(now, recovery_delay, home).only(
        region=region, queue=queue
    ),
    returning=CLAIMED,
    limited=True,
)
shelve = Update(
    lambda ids, version, shelf, queue: rules.shelve(shelf, queue).only(Among(ids), version=version),
    returning=["version"],
    skip_locked=True,
)
release = Update(lambda ids: rules.release().only(Among(ids)), returning=[ID], skip_locked=True)
give_back = Update(lambda ids, region: rules.give_back(region).only(Among(ids)), skip_locked=True)
release_lost = Update(
    lambda region, queue, before: rules.release().only(
        state=State.SENT, region=region, queue=queue, wake_at__lte=before
    ),
    limited=True,
)
unshelve = Update(
    lambda shelf: rules.release().only(shelf=shelf, turn__gte=""),
    limited=True,
    order=("turn", "due_at"),
)
release_queued = Update(
    lambda slots, until: rules.release().only(Among(slots, "slot"), due_at__lte=until),
    returning=[ID],
    skip_locked=True,
)
postpone = Update(
    lambda ids, wake_at: rules.postpone(wake_at).only(Among(ids), state=State.SENT),
    skip_locked=True,
)
reroute = Update(lambda ids, queue: rules.reroute(queue).only(Among(ids)), skip_locked=True)
bounce = Update(
    lambda ids, version, wake_at: rules.bounce(wake_at).only(Among(ids), version=version),
    skip_locked=True,
)
drop = Ending(
    lambda now, ids: rules.drop(now).only(Among(ids)),
    returning=EVENT_COLUMNS,
    skip_locked=True,
)
reject = Update(
    lambda now, reason, ids, version: rules.reject(now, reason).only(Among(ids), version=version),
    returning=EVENT_COLUMNS,
    skip_locked=True,
)
supersede = Update(
    lambda now, since, reason, ids: rules.supersede(now, since, reason).only(Among(ids)),
    returning=EVENT_COLUMNS,
    skip_locked=True,
)
suspect = Update(
    lambda now, look_again, region: rules.suspect(now, look_again).only(region=region),
    skip_locked=True,
)
put_off_report = Update(
    lambda now, until, ids, version: rules.report_at(until).only(
        Among(ids), version=version, wake_at__lte=now
    ),
    skip_locked=True,
)
reported = Update(
    lambda ids, until: rules.report_at(None).only(Among(ids), wake_at__lte=until), skip_locked=True
)

# The worker's side.


def _start(version: Any, now: Any, lease_end: Any, worker: Any, shared: Any, ids: Any) -> Any:
    return rules.start(version, now, lease_end, worker, shared).only(Among(ids))


start = Update(_start, returning=STARTED[:-1], skip_locked=True)
start_with_payload = Update(_start, returning=STARTED, skip_locked=True)
IN_TURNS = ("turn", "due_at")
start_slice = Update(
    lambda shelf, turn, task, queue, now, lease_end, worker, shared, home: rules.start_slice(
        rules.next_on(shelf, turn, task, queue, now), now, lease_end, worker, shared, home
    ),
    returning=[*STARTED[:-1], CLAIMED[-1], *InSlice._fields],
    limited=True,
    order=IN_TURNS,
)
claim_shelved = Update(
    lambda shelf, turn, task, queue, now, recovery_delay, home: rules.claim_shelved(
        rules.next_on(shelf, turn, task, queue, now), now, recovery_delay, home
    ),
    returning=[*CLAIMED, "turn"],
    limited=True,
    order=IN_TURNS,
)
begun = Update(
    lambda ids, version: rules.begun().only(Among(ids), version=version), skip_locked=True
)
put_back = Update(
    lambda ids, version, shelf, region: rules.put_back(shelf, region).only(
        Among(ids), version=version
    ),
    returning=[ID],
    skip_locked=True,
)
renew = Update(
    lambda lease_end, ids, version: rules.renew(lease_end).only(Among(ids), version=version),
    skip_locked=True,
)
drop_started = Update(
    lambda now, ids, version: rules.drop_started(now).only(Among(ids), version=version),
    returning=EVENT_COLUMNS,
)
finish = Update(
    lambda now, ids, version: rules.succeed(now).only(Among(ids), version=version),
    returning=[IdText("slot")],
    skip_locked=True,
)
give_up = Update(lambda ids: rules.give_up(Param, True).only(Among(ids)), skip_locked=True)
give_up_unreported = Update(
    lambda ids: rules.give_up(Param, False).only(Among(ids)), skip_locked=True
)
retry = Update(lambda ids: rules.retry(Param).only(Among(ids)), skip_locked=True)
retry_in_lane = Update(
    lambda lane, ids: rules.retry(Param, lane).only(Among(ids)), skip_locked=True
)
claim_hooks = Update(
    lambda until, ids, version: rules.claim_hooks(until).only(Among(ids), version=version),
    skip_locked=True,
)
renew_hooks = Update(
    lambda until, ids, version: rules.report_at(until).only(Among(ids), version=version),
    skip_locked=True,
)
hooks_called = Update(lambda ids, version: rules.report_at(None).only(Among(ids), version=version))


def delete_finished(using: str, before: int, limit: int) -> int:
    connection = connections[using]
    return get_backend(connection).delete_finished(connection, before, limit)
