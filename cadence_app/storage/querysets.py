"""Changes to all the calls or schedules of a queryset. The querysets' own methods lead here."""

from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from itertools import batched
from typing import Any
from uuid import UUID

from django.db import IntegrityError, connections, router, transaction
from django.db.models import ProtectedError, QuerySet

from cadence_app import runtime
from cadence_app.celeryapp.ends import End
from cadence_app.core import clock
from cadence_app.core.readonly import require_writable
from cadence_app.models.states import ScheduleState
from cadence_app.storage import (
    cancels,
    on_commit,
    reports,
    rounds,
    schedule_rows,
    statements,
    transitions,
)
from cadence_app.storage.backends import BACKENDS, Connection, get_backend
from cadence_app.storage.compiled import dashed
from cadence_app.storage.schedule_rows import ScheduleRow
from cadence_app.storage.selection import (
    Calls,
    require_supported,
    rows_to_update,
    whole_table,
    with_ids,
)

REPLAY_TRIES = 10
REPLAY_BATCH = 5000

#: What Django's `delete()` returns: the number of rows, and the number for each model.
type Deleted = tuple[int, dict[str, int]]


def adapt(compiler: Any) -> None:
    """Let the database's backend improve on how the ORM would run a query."""
    if compiler.connection.vendor in BACKENDS:
        get_backend(compiler.connection).adapt(compiler)


def for_write(rows: Any, action: str) -> QuerySet[Any]:
    """Return the queryset on the database where it can be changed. `action` is for errors."""
    require_writable(action)
    chosen: QuerySet[Any] = rows.using(rows._db or router.db_for_write(rows.model))
    require_supported(chosen)
    return chosen


def unblocked(calls: Calls) -> Calls:
    """Return the calls that are not waiting for an earlier call under their key to end."""
    return calls.filter(get_backend(connections[calls.db]).unblocked(calls.db))


def cancel(calls: Calls) -> int:
    return cancels.every(calls)


def reschedule(calls: Calls, due: int) -> int:
    count = get_backend(connections[calls.db]).apply(transitions.reschedule(due), calls)
    return _send_at_commit(calls, count)


def replay(calls: Calls) -> int:
    for _ in range(REPLAY_TRIES - 1):
        # One of the keys may be armed meanwhile. The next try sees that call.
        with suppress(IntegrityError):
            return _send_at_commit(calls, _replay(calls))
    return _send_at_commit(calls, _replay(calls))


def _replay(calls: Calls) -> int:
    connection, now, count = connections[calls.db], clock.now(), 0
    chosen = rows_to_update(transitions.replay(now), calls)
    with transaction.atomic(calls.db):  # Through a pooler, a cursor lasts only for a transaction.
        rows = chosen.order_by("armed_at", "id").values_list("id", "slot").iterator()
        newest = {slot or pk: (pk.hex, slot and slot.hex) for pk, slot in rows}
        for some in batched(newest.values(), REPLAY_BATCH):
            ids, slots = zip(*some, strict=True)
            get_backend(connection).hold_keys(connection, list(filter(None, slots)))
            replayed = {row[0] for row in statements.replay(calls.db, now=now, ids=ids)}
            count += len(replayed)
            for pk, slot in some:
                if (
                    slot
                    and dashed(pk) not in replayed
                    and (lane := rounds.lane_for(calls.db, UUID(slot))) is not None
                ):
                    count += len(statements.replay_in_lane(calls.db, now=now, lane=lane, ids=[pk]))
    return count


def _send_at_commit(calls: Calls, count: int) -> int:
    if count:
        on_commit.send_calls(calls.db, clock.now(), None)
    return count


def delete_calls(calls: Calls) -> Deleted:
    """Cancel the calls and delete them.

    A running call keeps its row, which is all that stops another from starting under its key.
    """

    def delete(connection: Connection, ids: Sequence[str]) -> tuple[Deleted, list[End]]:
        chosen = with_ids(calls, ids)
        slots = {slot.hex for slot in chosen.values_list("slot", flat=True) if slot}
        cancels.by(statements.cancel_id, calls.db, ids=ids)
        owed = reports.ends_of(chosen.filter(lane=None, wake_at__isnull=False))
        deleted = QuerySet.delete(chosen.filter(lane=None))
        get_backend(connection).forget_keys(connection, sorted(slots))
        return deleted, [end for end in owed if end.stores_result or end.sends_event]

    batches = _in_batches(calls, delete)
    if owed := [end for _, some in batches for end in some]:
        for end in owed:
            end.call.payload = None  # It was not read, and now cannot be.
        on_commit.run(connections[calls.db], partial(runtime.current().report_deleted, owed))
    return _total([deleted for deleted, _ in batches])


def delete_schedules(schedules: QuerySet[Any]) -> Deleted:
    declared = whole_table(schedules).exclude(state=ScheduleState.ENDED).exclude(declared_at=None)
    if kept := list(schedules.filter(pk__in=list(declared.values_list("pk", flat=True)))):
        raise ProtectedError(
            f"The schedule {kept[0].key!r} is declared in code, so a sweep would store it again. "
            "Remove its declaration or pause it, or leave it out with filter(declared_at=None).",
            set(kept),
        )

    def delete(connection: Connection, ids: Sequence[str]) -> Deleted:
        schedule_rows.unschedule(connection, ids)
        deleted = QuerySet.delete(with_ids(schedules, ids))
        get_backend(connection).forget_keys(connection, ids)
        return deleted

    return _total(_in_batches(schedules, delete))


def _total(batches: list[Deleted]) -> Deleted:
    counts = sum((Counter(by_model) for _, by_model in batches), Counter())
    return counts.total(), dict(counts)


def pause(schedules: QuerySet[Any]) -> int:
    return _change_schedules(schedules, schedule_rows.pause)


def resume(schedules: QuerySet[Any]) -> int:
    return _change_schedules(schedules, schedule_rows.resume)


def unschedule(schedules: QuerySet[Any]) -> int:
    return _change_schedules(schedules, schedule_rows.unschedule)


def _change_schedules(
    schedules: QuerySet[Any], change: Callable[[Connection, Sequence[str]], list[ScheduleRow]]
) -> int:
    def count(rows: list[ScheduleRow]) -> int:
        on_commit.arm_schedules(schedules.db, rows)
        return len(rows)

    return sum(_in_batches(schedules, change, count))


def _in_batches(
    rows: QuerySet[Any],
    work: Callable[[Connection, Sequence[str]], Any],
    then: Callable[[Any], Any] = lambda result: result,
) -> list[Any]:
    """Run `work` on each batch of the rows' ids, and return what `then` makes of each result.

    It is one transaction, except on MongoDB, where each batch is one and may be tried again.
    """
    connection = connections[rows.db]
    # The ids are sorted, so that two such changes take their locks in one order.
    if not (ids := sorted({pk.hex for pk in rows.values_list("pk", flat=True)})):
        return []
    with transaction.atomic(rows.db):
        return [
            then(get_backend(connection).atomically(connection, partial(work, connection, some)))
            for some in batched(ids, schedule_rows.BATCH)
        ]
