"""Chooses what a drain message takes from its queue's backlog. All policy of turns is here.

The highest priority goes first. Within it the tasks take turns, and within a task the partitions,
each with its oldest calls.
"""

import logging
import time
from collections import defaultdict
from typing import Any

from celery import Task
from celery.worker.request import Request
from django.db import Error, connections

from cadence_app.celeryapp import registry
from cadence_app.celeryapp.message import BrokerDown
from cadence_app.core import clock
from cadence_app.core.conf import conf
from cadence_app.dispatch import drains, intake, window
from cadence_app.dispatch.drains import Drain
from cadence_app.dispatch.send import drop_and_publish
from cadence_app.storage import shelves, statements
from cadence_app.storage.connection import internal_connection
from cadence_app.storage.shelves import Shelf
from cadence_app.storage.statements import Claimed
from cadence_app.worker import drain_requests, pace
from cadence_app.worker.drain_requests import Notes
from cadence_app.worker.leases import leases
from cadence_app.worker.slices import Slice
from cadence_app.worker.success_buffer import successes

log = logging.getLogger(__name__)

#: How long a drain message rests while nothing of its backlog can start.
REST = clock.SECOND // 4
#: How long one message goes on taking slices while no other task waits.
STAY_SECONDS = 0.07
#: A message that has waited behind other tasks takes this part of its wait in work, or they could
#: starve the backlog. Times `drains.COUNT` it is under one, so that drains feed no wait of theirs.
SHARE = 1 / 6
LONGEST_STAY_SECONDS = 1.0
DROPPED_AT_ONCE = 2000
#: About what a message costs a worker.
MESSAGE_SECONDS = 0.001
#: One drain message tries at most this many shelves.
TRIES = 8


class Turns:
    """What this process remembers of one queue's backlog."""

    def __init__(self) -> None:
        self.generation, self._generation_seen = 0, 0.0
        #: The shelf that was last served in each rank, and the turn last served on each shelf.
        self.shelves: dict[int, int] = {}
        self.turns: dict[int, str] = {}
        self.served_at = 0.0

    def is_current(self, drain: Drain) -> bool:
        """Note the message's generation, and return False if a later one has retired it."""
        # Without the limit, one sweep with a fast clock would retire all that follow.
        is_recent = time.monotonic() < self._generation_seen + conf().look_ahead / clock.SECOND
        if drain.generation < self.generation and is_recent:
            return False
        if drain.generation != self.generation:
            self.generation, self._generation_seen = drain.generation, time.monotonic()
            if drain.slow:
                pace.forget(drain.slow)
        if not self.turns and drain.shelf >= 0:
            self.shelves[drain.rank], self.turns[drain.shelf] = drain.shelf, drain.turn
        return True


_turns: dict[tuple[str, int, str], Turns] = defaultdict(Turns)


def take(drain: Drain, task: Task) -> None:
    """Take the next slice, and send the message on if there may be more. `task` is the drain's."""
    if drain.alias not in connections.settings or drain.region not in conf().regions:
        return
    turns, notes = _turns[drain[:3]], drain_requests.notes_in(task.request)
    was_sent_on = notes.was_sent_on
    try:
        if drain.new and drain.number == 0:
            drains.arrived(drain)
        if not turns.is_current(drain):
            return
        # It gives way only if another has served since it came, or a busy worker would never serve.
        may_give_way = turns.served_at > notes.received
        if was_sent_on and may_give_way:
            return
        if may_give_way and drain_requests.another_waits() and not _earned(drain):
            drains.publish([drain._replace(new=False)])
        else:
            Taking(drain._replace(new=False), task, turns, notes, was_sent_on).take()
    except (Error, BrokerDown) as error:
        log.warning("The backlog of %r waits for the next sweep: %r", drain.queue, error)


class Taking:
    def __init__(
        self, drain: Drain, task: Task, turns: Turns, notes: Notes, was_sent_on: bool
    ) -> None:
        self.drain, self.drain_task, self.turns, self.notes = drain, task, turns, notes
        self.was_sent_on = was_sent_on

    def take(self) -> None:
        drain, passed = self.drain, set[int]()
        while len(passed) < TRIES:
            with internal_connection(drain.alias) as using:
                shelf = shelves.next_in_turn(using, *drain[1:3], self.turns.shelves, passed)
            if shelf is None:
                break
            self.turns.shelves[shelf.rank] = shelf.number
            if self._drop_late(shelf):
                return self._send_on(shelf)
            task = registry.find(registry.current_name(shelf.task))
            if (
                self._run(shelf, task)
                if task and self._can_slice(shelf, task)
                else self._send(shelf)
            ):
                return
            passed.add(shelf.number)
        if passed and drain.number == 0 and not self.was_sent_on:
            drains.publish([drain._replace(resting=True)], eta=clock.now() + REST)

    def _drop_late(self, shelf: Shelf) -> int:
        if shelf.start_by >= (now := clock.now()):
            return 0
        with internal_connection(self.drain.alias) as using:
            late = shelves.too_late(using, shelf, now, among=DROPPED_AT_ONCE)
        return intake.drop(self.drain.alias, late)

    def _can_slice(self, shelf: Shelf, task: Task) -> bool:
        """Return whether nothing is lost if the worker's main process never hears of the calls."""
        limits = "time_limit", "soft_time_limit"
        return (
            not (shelf.needs_messages or self.notes.needs_messages)
            and task.name not in self.notes.limited
            and pace.is_quick(task.name)
            and all(getattr(task, name) == getattr(self.drain_task, name) for name in limits)
            and task.Request in (Task.Request, Request)
            and task.Strategy == Task.Strategy
        )

    def _run(self, shelf: Shelf, task: Task) -> bool:
        """Run a slice, and then more from the same shelf while nothing else needs this child."""
        drain, began = self.drain._replace(rank=shelf.rank), time.perf_counter()
        earned = min(_earned(drain), LONGEST_STAY_SECONDS)
        hostname, values = self.drain_task.request.hostname, _start_values(shelf, task)
        if not (rows := self._next(shelf, statements.start_slice, values)):
            return False
        Slice(drain, shelf, task, rows).run(hostname, first=lambda: self._send_on(shelf))
        while len(rows) == values["limit"] and pace.is_quick(task.name):
            stay = earned if drain_requests.another_waits() else max(earned, STAY_SECONDS)
            if time.perf_counter() >= began + stay:
                break
            values = _start_values(shelf, task) | {"turn": self.turns.turns[shelf.number]}
            if rows := successes.start(drain.alias, statements.start_slice, **values):
                self._served(shelf, rows)
                Slice(drain, shelf, task, rows).run(hostname)
        return True

    def _send(self, shelf: Shelf) -> bool:
        """Give some calls messages of their own, if their queue has room."""
        drain, now, name = self.drain, clock.now(), registry.current_name(shelf.task)
        # Other messages leave the queue before this one comes round. These wait in the worker.
        held = window.Window(drain.alias, drain.queue, now, window.DUE)
        if name in self.notes.limited and held.is_full_of(shelf.task):
            return False
        fitting = max(pace.size(name, MESSAGE_SECONDS), pace.calls_in(name, _earned(drain)))
        room = min(window.MESSAGES, window.BYTES // shelf.size) // drains.COUNT
        limit = registry.batch_size(registry.find(name)) or max(1, min(fitting, int(room)))
        values = _on(shelf) | {"now": now, "recovery_delay": conf().recovery_delay, "limit": limit}
        if not (rows := self._next(shelf, statements.claim_shelved, values)):
            return False
        drop_and_publish(drain.alias, [Claimed(*row[:-1]) for row in rows], now, drain.region)
        self._send_on(shelf)
        return True

    def _next(self, shelf: Shelf, statement: Any, values: dict[str, Any]) -> list[Any]:
        """Run the statement on the turns after the last that was served, or else from the first."""
        last, rows = self.turns.turns.get(shelf.number), []
        if last is not None and last >= shelf.turn:
            # No text lies between these two, as a partition has no NUL.
            rows = successes.start(self.drain.alias, statement, turn=f"{last}\x01", **values)
        if rows := rows or successes.start(self.drain.alias, statement, turn="", **values):
            self._served(shelf, rows)
        return rows

    def _served(self, shelf: Shelf, rows: list[Any]) -> None:
        self.turns.turns[shelf.number] = max(row[-1] for row in rows)
        self.turns.served_at = time.time()

    def _send_on(self, shelf: Shelf) -> None:
        if self.was_sent_on:
            return
        turn = self.turns.turns.get(shelf.number, "")
        drain = self.drain._replace(rank=shelf.rank, shelf=shelf.number, turn=turn, resting=False)
        drain = drain._replace(passes=max(0, drain.passes - 1))
        try:
            drains.publish(drain.all() if self.drain.resting else [drain])
        except BrokerDown as error:
            log.warning("The backlog of %r waits for the next sweep: %r", drain.queue, error)


def _earned(drain: Drain) -> float:
    """Return the seconds of work that a message has earned by waiting, if they are over a stay."""
    seconds = (clock.now() - drain.sent) / clock.SECOND * SHARE
    return seconds if seconds > STAY_SECONDS else 0


def _on(shelf: Shelf) -> dict[str, Any]:
    return {"shelf": shelf.number, "task": shelf.task, "queue": shelf.queue, "home": conf().region}


def _start_values(shelf: Shelf, task: Task) -> dict[str, Any]:
    now, batch = clock.now(), registry.batch_size(task)
    values = _on(shelf) | {"now": now, "lease_end": now + conf().lease, "worker": leases.worker}
    return values | {"limit": batch or pace.size(task.name), "shared": bool(batch)}
