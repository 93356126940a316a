"""Ways to change calls. Each takes a size, starts from an empty table, and returns its cost."""

import asyncio
import secrets
from collections.abc import Awaitable, Callable, Iterable
from datetime import timedelta
from typing import Any

from django.db.models import Q

from benchmarks.cost import Cost, cost
from benchmarks.measures import rows
from benchmarks.measures.throughput import hand_over_cost
from benchmarks.project.models import Owner
from benchmarks.project.tasks import ordinary
from benchmarks.record import require
from benchmarks.sides.cadence import IS_WAITING, Cadence, stored
from benchmarks.timing import tomorrow
from cadence_app import Delay, acancel, adelay, cancel, delay, delay_many, reschedule
from cadence_app.dispatch.prune import prune
from cadence_app.models import DelayedCall

AT = tomorrow()
LATER = AT + timedelta(days=1)
WHEN: dict[str, Any] = {"at": AT, "overdue": None}

PENDING, CANCELLED = Q(state="pending"), Q(state="cancelled")
MOVED = PENDING & Q(due_at__gt=AT + timedelta(hours=1))
DUE = IS_WAITING & Q(due_at__lt=AT - timedelta(hours=1))


def _cost(size: int, work: Callable[[], object], then: Q) -> Cost:
    """Time work after which `size` rows, and before which none, meet the condition `then`."""
    require(stored(then), 0, f"rows with {then} beforehand")
    spent = cost(size, work)
    require(stored(then), size, f"rows with {then}")
    return spent


def _each(items: Iterable[Any], action: Callable[[Any], object], then: Q) -> Cost:
    listed = list(items)
    return _cost(len(listed), lambda: [action(item) for item in listed], then)


def _each_awaited(items: list[Any], action: Callable[[Any], Awaitable[object]], then: Q) -> Cost:
    async def in_turn() -> None:
        for item in items:
            await action(item)

    return _cost(len(items), lambda: asyncio.run(in_turn()), then)


def _keyed(size: int, prefix: str = "key", **when: Any) -> None:
    delay_many(Delay(ordinary.s(n), key=f"{prefix}:{n}", **WHEN | when) for n in range(size))


def _ids(size: int) -> list[Any]:
    _keyed(size)
    return list(DelayedCall.objects.values_list("id", flat=True))


def owners(size: int, *, armed: bool) -> list[Owner]:
    Owner.objects.all().delete()
    Owner.objects.bulk_create(Owner() for _ in range(size))
    made = list(Owner.objects.all())  # On MySQL, `bulk_create` does not learn their ids.
    if armed:
        delay_many(each.delays.build(ordinary.s(0), name="due", **WHEN) for each in made)
    return made


def arm(size: int) -> Cost:
    return _each(range(size), lambda n: delay(ordinary.s(n), **WHEN), PENDING)


def arm_large(size: int) -> Cost:
    padding = secrets.token_hex(50_000)  # Random, or the database would compress it to nothing.
    return _each(range(size), lambda n: delay(ordinary.s(n, padding), **WHEN), PENDING)


def arm_keyed(size: int) -> Cost:
    return _each(range(size), lambda n: delay(ordinary.s(n), key=f"key:{n}", **WHEN), PENDING)


def replace(size: int) -> Cost:
    _keyed(size)
    later: dict[str, Any] = WHEN | {"at": LATER}
    return _each(range(size), lambda n: delay(ordinary.s(n), key=f"key:{n}", **later), MOVED)


def cancel_by_id(size: int) -> Cost:
    return _each(_ids(size), cancel, CANCELLED)


def cancel_by_key(size: int) -> Cost:
    _keyed(size)
    return _each(range(size), lambda n: cancel(key=f"key:{n}"), CANCELLED)


def move(size: int) -> Cost:
    return _each(_ids(size), lambda call_id: reschedule(call_id, at=LATER), MOVED)


def arm_async(size: int) -> Cost:
    return _each_awaited(list(range(size)), lambda n: adelay(ordinary.s(n), **WHEN), PENDING)


def cancel_async(size: int) -> Cost:
    return _each_awaited(_ids(size), acancel, CANCELLED)


def arm_owned(size: int) -> Cost:
    unarmed = owners(size, armed=False)
    return _each(unarmed, lambda o: o.delays.arm(ordinary.s(0), name="due", **WHEN), PENDING)


def cancel_owned(size: int) -> Cost:
    return _each(owners(size, armed=True), lambda owner: owner.delays.cancel("due"), CANCELLED)


def delete_owners(size: int) -> Cost:
    owners(size, armed=True)
    return _cost(size, Owner.objects.all().delete, CANCELLED)


def bulk(size: int) -> Cost:
    return _cost(size, lambda: Cadence().arm_many(range(size), AT), PENDING)


def bulk_keyed(size: int) -> Cost:
    return _cost(size, lambda: _keyed(size), PENDING)


def bulk_replace(size: int) -> Cost:
    _keyed(size)
    return _cost(size, lambda: _keyed(size, at=LATER), MOVED)


def cancel_prefix(size: int) -> Cost:
    _keyed(size, "user:7")
    _keyed(size, "user:70")
    return _cost(size, DelayedCall.objects.filter(key__startswith="user:7:").cancel, CANCELLED)


def hand_over(size: int) -> Cost:
    return hand_over_cost(Cadence(), size)


def run_now(size: int) -> Cost:
    rows.fill("pending", size)
    return _cost(size, DelayedCall.objects.all().run_now, DUE)


def replay(size: int) -> Cost:
    rows.fill("refused", size)
    return _cost(size, DelayedCall.objects.all().replay, DUE)


def prune_old(size: int) -> Cost:
    rows.fill("done", size, age=timedelta(days=365))
    spent = cost(size, prune)
    rows.expect("done", 0)
    return spent
