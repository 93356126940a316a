"""Keeps calls that a worker holds for their time from blocking it, or being stranded in it.

Celery raises a worker's prefetch limit for each message with an ETA. On quorum queues, and on any
queue of RabbitMQ 4, a running consumer's limit cannot change, so a few calls due in ten seconds
would stop all other work. There such a message is acknowledged when it arrives: the row is what
keeps the call.

On any broker, a worker that stops hands back the calls that it holds. The broker would not deliver
them again until the worker's last task had ended, or a message's time to stay hidden had.
"""

import time
from collections import defaultdict, deque
from collections.abc import Iterable
from functools import partial
from math import inf
from typing import Any

from celery import bootsteps, signals
from celery.worker import state
from celery.worker.consumer import Consumer
from celery.worker.request import Request

from cadence_app.celeryapp.registry import CHORES
from cadence_app.worker.background import background
from cadence_app.worker.parent import header_in
from cadence_app.worker.returns import returns

LOOK_AGAIN_SECONDS = 0.02
FORGET_EVERY_SECONDS = 1.0
#: kombu polls Redis for a second at a time.
LAST_POLL_SECONDS = 1.2


class HeldCalls(bootsteps.StartStopStep):
    requires = ("celery.worker.consumer.tasks:Tasks",)

    def __init__(self, consumer: Consumer, **options: Any) -> None:
        super().__init__(consumer, **options)
        self.consumer, self.driver = consumer, ""
        #: The requests of calls, until they start.
        self.held: deque[Request] = deque()
        #: Those that wait for their time in a prefetch slot, and are not among the others yet.
        self.blocking: deque[Request] = deque()
        self.timers: dict[str, Any] = {}

    def start(self, consumer: Consumer) -> None:
        self.driver = driver = consumer.connection.transport.driver_type
        limited = bool(consumer.initial_prefetch_count)
        self.fixed_limit = driver == "amqp" and limited and not consumer.qos_global
        signals.task_received.connect(self._received)
        self.timers["forget"] = consumer.timer.call_repeatedly(
            FORGET_EVERY_SECONDS, self._forget_started
        )

    def stop(self, consumer: Consumer) -> None:
        """Hand back the held calls, which Celery drops at shutdown or on a lost connection."""
        signals.task_received.disconnect(self._received)
        while self.timers:
            self.timers.popitem()[1].cancel()
        held = list(filter(_is_unstarted, (*self.held, *self.blocking)))
        self.held.clear()
        self.blocking.clear()
        if self.driver != "redis" or not held:
            return _hand_back(held)
        # This worker's last poll may still take a message, and would keep it until it exits.
        soon = time.time() + LAST_POLL_SECONDS
        _hand_back(r for r in held if not r.eta or r.eta.timestamp() < soon)
        background.submit(partial(_hand_back, held), LAST_POLL_SECONDS)

    shutdown = stop

    def _received(self, request: Request, **_: Any) -> None:
        if not (request.type in CHORES or header_in(request.request_dict)):
            return
        if self.fixed_limit and request.eta:
            self.blocking.append(request)
            # This is an upper bound on the held messages that are due, and avoids walking them.
            self._free_slots(len(state.reserved_requests) - len(state.active_requests))
        else:
            self.held.append(request)

    def _free_slots(self, behind: int) -> None:
        """Acknowledge the requests that wait for their time, so that more can be fetched.

        A worker that is too many calls `behind` does not, and so leaves the rest to others.
        """
        most = self.consumer.app.conf.worker_eta_task_limit or inf
        keeping_up = behind < self.consumer.initial_prefetch_count
        while self.blocking and keeping_up and len(self.held) < most:
            request = self.blocking.popleft()
            # A call that is due waits in a slot, as any task does.
            if request.eta.timestamp() > time.time():
                request.acknowledge()
            self.held.append(request)
        if self.blocking and "look" not in self.timers:
            self.timers["look"] = self.consumer.timer.call_after(LOOK_AGAIN_SECONDS, self._look)

    def _look(self) -> None:
        self.timers.pop("look", None)
        self._forget_started()
        self._free_slots(sum(request in state.reserved_requests for request in self.held))

    def _forget_started(self) -> None:
        self.held = deque(filter(_is_unstarted, self.held))


def _hand_back(requests: Iterable[Request]) -> None:
    calls: dict[tuple[str, int], list[str]] = defaultdict(list)
    for request in filter(_is_unstarted, requests):
        if header := header_in(request.request_dict):
            calls[header.alias, header.version] += header.ids(request.id, request.args)
    for (alias, version), ids in calls.items():
        returns.add(alias, version, ids, wait=0)


def _is_unstarted(request: Request) -> bool:
    return not (request.time_start or request._already_revoked)
