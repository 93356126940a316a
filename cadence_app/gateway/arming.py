"""Stores a batch of orders, with the effect of storing them one by one."""

from collections.abc import Callable, Iterable, Sequence
from copy import copy
from functools import partial
from typing import Any

from django.db import connections

from cadence_app.calls.bulk import store_many
from cadence_app.calls.value import Delay
from cadence_app.celeryapp import payload
from cadence_app.core import clock
from cadence_app.dispatch import on_commit
from cadence_app.gateway.orders import Order
from cadence_app.models import DelayedCall
from cadence_app.storage import cancels, statements, transitions
from cadence_app.storage.backends import get_backend
from cadence_app.storage.databases import alias_for


def arm(orders: Sequence[Order]) -> Callable[[], None]:
    """Commit them. Returns what sends those that are near, which need not delay the broker's ack.

    The keyed ones go first: after a failure they can be stored again without a second copy.
    """
    alias, keyed = alias_for(None), _last_under_each_key(orders)
    connection = connections[alias]
    if doubtful := [order for order in keyed if order.doubtful]:
        get_backend(connection).atomically(connection, partial(_unless_overtaken, alias, doubtful))
    if certain := [order for order in keyed if not order.doubtful]:
        _write(alias, certain)
    _, plain = store_many(order.delay for order in orders if order.delay and not order.slot)
    return partial(_send_near, alias, plain or on_commit.Commit(alias), keyed)


def _last_under_each_key(orders: Iterable[Order]) -> list[Order]:
    last: dict[str, Order] = {}
    for order in orders:
        if order.slot is None:
            continue
        if (earlier := last.get(order.slot)) is None:
            last[order.slot] = order
        elif not order.is_older_than(earlier.sent):
            last[order.slot] = order._replace(doubtful=order.doubtful and earlier.doubtful)
    return list(last.values())


def _write(alias: str, orders: list[Order]) -> None:
    if slots := [order.slot for order in orders if order.delay is None]:
        cancels.by(statements.cancel_slots, alias, slots=slots)
    store_many(order.delay for order in orders if order.delay)


def _unless_overtaken(alias: str, orders: list[Order]) -> None:
    waiting = _lock(alias, orders)
    # One that is running may yet need a retry, which whatever waits under its key would take away.
    running = DelayedCall.objects.using(alias).filter(
        transitions.IS_RUNNING, slot__in=[order.slot for order in orders]
    )
    sent: dict[str | None, int | None] = {
        slot.hex: payload.decode(text)[1].get("sent")
        for slot, text in running.values_list("slot", "payload")
        if slot
    }
    orders = [order for order in orders if not order.is_older_than(sent.get(order.slot))]
    # A key under which nothing waits has no row to lock, and another gateway may be arming it.
    if first := [order for order in orders if order.delay and order.slot not in waiting]:
        store_many(_keeping(order.delay) for order in first if order.delay)
        waiting |= _lock(alias, first)

    def is_news(order: Order) -> bool:
        there = waiting.get(order.slot, {})
        is_there = order.delay and order.delay.signature.kwargs["id"] == there.get("id")
        return not (is_there or order.is_older_than(there.get("sent")))

    _write(alias, list(filter(is_news, orders)))


def _keeping(delay: Delay) -> Delay:
    delay = copy(delay)
    delay.on_conflict = "keep"
    return delay


def _waiting_ids(alias: str, orders: list[Order]) -> list[str]:
    calls = DelayedCall.objects.using(alias).waiting().filter(slot__in=[o.slot for o in orders])
    return [pk.hex for pk in calls.values_list("pk", flat=True)]


def _lock(alias: str, orders: list[Order]) -> dict[str | None, dict[str, Any]]:
    """The stored form of what waits under each key. By id, as MySQL's other writers lock."""
    connection = connections[alias]
    get_backend(connection).hold_keys(connection, [str(order.slot) for order in orders])
    calls = DelayedCall.objects.using(alias).waiting().filter(pk__in=_waiting_ids(alias, orders))
    rows = calls.select_for_update().values_list("slot", "payload")
    return {slot.hex: payload.decode(text)[1] for slot, text in rows if slot}


def _send_near(alias: str, commit: on_commit.Commit, keyed: list[Order]) -> None:
    """`delay_many` does not learn the ids of keyed calls, and would book a sweep for each batch."""
    dues = [(clock.instant(o.delay.at), o) for o in keyed if o.delay and o.delay.at]
    if soon := [order for due, order in dues if on_commit.is_near(due)]:
        commit.add(min(due for due, _ in dues), _waiting_ids(alias, soon))
    commit()
